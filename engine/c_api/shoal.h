// The C interface of libshoal: frames, training and scoring. See docs/reference/libraries.md.
//
// No function prints, ends the process or handles a signal. All text is UTF-8 and ends with a zero.
#ifndef SHOAL_H_
#define SHOAL_H_

#ifdef __cplusplus
extern "C" {
#endif

struct ArrowArrayStream;  // Arrow's C stream interface defines it.

typedef enum ShoalStatus {
  SHOAL_OK = 0,
  SHOAL_FAILED = 1,
  SHOAL_BAD_INPUT = 2,  // The arguments, the config or the data are at fault.
  SHOAL_STOPPED = 3,    // shoal_call_stop has ended the call before it had a result.
} ShoalStatus;

const char* shoal_version(void);

// Why this thread's last call failed. It is valid until the thread's next failure.
const char* shoal_last_error(void);

// A table in memory, which calls read as they read a data file.
typedef struct ShoalFrame ShoalFrame;

// Reads `stream` to its end and releases it, also on failure. The frame keeps its batches without
// copying them, so they must not change. `name` is what messages call the frame.
ShoalStatus shoal_frame_import(struct ArrowArrayStream* stream, const char* name,
                               ShoalFrame** frame);
// What stands for the frame in place of a path. It is valid until the frame is freed.
const char* shoal_frame_address(const ShoalFrame* frame);
void shoal_frame_free(ShoalFrame* frame);

// One command, such as "train" or "predict", which runs on a thread of its own. Several calls may
// run at once. Each is used by one thread at a time, but any thread may stop it.
typedef struct ShoalCall ShoalCall;

// `request` is a JSON object with the command's arguments.
ShoalStatus shoal_call_start(const char* command, const char* request, ShoalCall** call);
// Waits at most so long. Returns 1 if the call has ended, and else 0.
int shoal_call_wait(ShoalCall* call, double seconds);
// A JSON object with the `notes` and `warnings` since the last news, and the latest `progress`. It
// is valid until the next news.
ShoalStatus shoal_call_news(ShoalCall* call, const char** news);
// Asks the call to end at its next batch. Training saves first, and then has a result.
void shoal_call_stop(ShoalCall* call);
// Waits for the end, and gives the JSON that the command prints with --json. It is valid until the
// call is freed.
ShoalStatus shoal_call_result(ShoalCall* call, const char** result);
// Waits for the end, and gives the rows of "predict", "embed" or "recommend". The caller releases
// the stream, which may outlive the call.
ShoalStatus shoal_call_rows(ShoalCall* call, struct ArrowArrayStream* rows);
// Stops the call, and waits for its end.
void shoal_call_free(ShoalCall* call);

#ifdef __cplusplus
}
#endif

#endif  // SHOAL_H_
