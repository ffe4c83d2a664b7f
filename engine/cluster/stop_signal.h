// SIGTERM, SIGINT and SIGUSR1 as a request to finish the step, save and stop.
#pragma once

namespace shoal {

// A second SIGINT, more than a second after the first, still ends the process at once.
void CatchStopSignals();

// The first of those signals that this process got, or 0.
int StopSignal();
const char* StopSignalName(int signal);

}  // namespace shoal
