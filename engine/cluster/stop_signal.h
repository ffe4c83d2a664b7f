// The signals of users, terminals and schedulers as a request to finish the step, save and stop.
#pragma once

namespace shoal {

struct Cluster;

// A second SIGINT, more than a second after the first, still ends the process at once. SIGHUP stays
// ignored under nohup.
void CatchStopSignals();

// The first of those signals that this process got since ForgetStopSignal, or 0. A stop that the
// cluster's owner has asked for counts as SIGINT.
int StopSignal(const Cluster& cluster);
// Lets a later run go on, once this one has ended.
void ForgetStopSignal();
const char* StopSignalName(int signal);

}  // namespace shoal
