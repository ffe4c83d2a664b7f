#include "io/formats/cells/holdout_keys.h"

#include "io/characters.h"
#include "kernels/runtime/batch.h"
#include "kernels/runtime/random.h"

namespace shoal {
namespace {

// Unlike a seed, it is the same in all runs. It keeps the choice unrelated to the ids' rows.
constexpr uint64_t kGroupHoldoutKey = 0x67726f757073;

std::optional<bool> DayComesFirst(const HoldoutRule& rule) {
  return rule.day_first ? rule.day_first : ShowsDayFirst(rule.from);
}

}  // namespace

absl::StatusOr<EventTime> ParseHoldoutStart(const HoldoutRule& rule) {
  return ParseEventTime(TrimSpaces(rule.from), DecimalMark::kPoint, DayComesFirst(rule));
}

HoldoutKeyReader::HoldoutKeyReader(const DataSpec& spec)
    : rule_(spec.sifted_by),
      rules_(spec),
      day_first_(DayComesFirst(rule_)),
      start_(rule_.from.empty() ? EventTime{1} : ParseHoldoutStart(rule_).value()) {}

absl::StatusOr<HoldoutKey> HoldoutKeyReader::KeyOf(std::string_view cell, DecimalMark mark) const {
  if (rule_.from.empty()) {
    const uint64_t group = rules_.Group(cell, mark);
    if (group == kNoGroup) return kKeyOfEmptyCell;
    return HoldoutKey{UnitDouble(RandomBits(kGroupHoldoutKey, group)) < rule_.share ? 1 : 0};
  }
  if (IsMissingTime(cell) || (rules_.has_missing_tokens() && rules_.IsMissingToken(cell, mark))) {
    return kKeyOfEmptyCell;
  }
  SHOAL_ASSIGN_OR_RETURN(const EventTime time, ParseEventTime(cell, mark, day_first_));
  if (time.is_date == start_.is_date) return time.value;
  return BadInput(Excerpt(cell), " is a ", time.is_date ? "date" : "number",
                  ", but data.holdout.from is the ", time.is_date ? "number " : "date ",
                  Excerpt(rule_.from), "; write both alike");
}

}  // namespace shoal
