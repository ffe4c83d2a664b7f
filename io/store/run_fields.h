#pragma once

namespace shoal {

// Calls visit(key, field) for the numbers of a RunState, so that writer and reader cannot differ.
// A third argument is the least value of an integer, where that is not 0.
void VisitRunFields(auto& run, const auto& visit) {
  visit("steps", run.steps);
  visit("samples", run.samples);
  visit("epoch", run.epoch);
  visit("record", run.record);
  visit("skipped_steps", run.skipped_steps);
  visit("skipped_in_a_row", run.skipped_in_a_row);
  visit("dropped_updates", run.dropped_updates);
  visit("epoch_loss", run.epoch_loss);
  visit("epoch_samples", run.epoch_samples);
  visit("train_seconds", run.train_seconds);
  visit("train_loss", run.train_loss);
  visit("auc", run.auc);
  visit("evaluated_step", run.evaluated_step, -1);
  visit("best_auc", run.best_auc);
  visit("best_step", run.best_step, -1);
  visit("auc_to_beat", run.auc_to_beat);
  visit("evaluations_without_gain", run.evaluations_without_gain);
}

}  // namespace shoal
