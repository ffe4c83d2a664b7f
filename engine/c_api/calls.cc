#include <algorithm>
#include <cfenv>
#include <chrono>
#include <csignal>
#include <future>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "engine/api/catch_failure.h"
#include "engine/c_api/boundary.h"
#include "engine/c_api/news.h"
#include "engine/c_api/requests.h"
#include "io/files/address.h"
#include "io/frames/frame.h"
#include "io/predictions/arrow_rows.h"

struct ShoalCall {
  shoal::News news;
  shoal::Engine engine{news};
  shoal::ArrowRows rows;
  std::string news_text;
  std::vector<std::shared_ptr<const shoal::Frame>> frames;
  // Last, since destroying it waits for the thread that uses the rest.
  std::shared_future<absl::StatusOr<std::string>> result;
};

namespace shoal {
namespace {

// The threads that this one starts inherit both settings.
void DetachFromHost() {
  // The host's handlers run on the host's threads, and a closed pipe only fails a write.
  sigset_t signals;
  sigfillset(&signals);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}) sigdelset(&signals, fault);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::fesetenv(FE_DFL_ENV);  // A host that flushes denormals would change the model's bits.
}

absl::StatusOr<std::string> RunCall(const CallWork& work, ShoalCall* call) {
  DetachFromHost();
  const absl::StatusOr<Json> result = CatchFailure([&] { return work(call->engine, call->rows); });
  if (result.ok()) return JsonLine(*result);
  // The message may quote any argument.
  return absl::Status(result.status().code(),
                      WithoutSecrets(std::string(result.status().message())));
}

}  // namespace
}  // namespace shoal

ShoalStatus shoal_call_start(const char* command, const char* request, ShoalCall** call) {
  return shoal::AtBoundary([&] {
    *call = nullptr;
    SHOAL_ASSIGN_OR_RETURN(shoal::CallWork work, shoal::ReadRequest(command, request));
    auto started = std::make_unique<ShoalCall>();
    started->frames = shoal::Frame::NamedIn(request);
    started->result =
        std::async(std::launch::async, shoal::RunCall, std::move(work), started.get());
    *call = started.release();
    return absl::OkStatus();
  });
}

int shoal_call_wait(ShoalCall* call, double seconds) {
  constexpr double kLongestWait = 1e9;  // More would overflow the clock.
  const std::chrono::duration<double> time(seconds > 0 ? std::min(seconds, kLongestWait) : 0);
  return call->result.wait_for(time) == std::future_status::ready ? 1 : 0;
}

ShoalStatus shoal_call_news(ShoalCall* call, const char** news) {
  return shoal::AtBoundary([&] {
    call->news_text = shoal::JsonLine(call->news.Take());
    *news = call->news_text.c_str();
    return absl::OkStatus();
  });
}

void shoal_call_stop(ShoalCall* call) { call->engine.Stop(); }

ShoalStatus shoal_call_result(ShoalCall* call, const char** result) {
  return shoal::AtBoundary([&] {
    const absl::StatusOr<std::string>& text = call->result.get();
    *result = text.ok() ? text->c_str() : nullptr;
    return text.status();
  });
}

ShoalStatus shoal_call_rows(ShoalCall* call, ArrowArrayStream* rows) {
  return shoal::AtBoundary([&] {
    SHOAL_RETURN_IF_ERROR(call->result.get().status());
    if (!call->rows.is_complete()) return shoal::BadInput("this command gives no rows");
    return call->rows.Export(rows);
  });
}

void shoal_call_free(ShoalCall* call) {
  if (call != nullptr) call->engine.Stop();
  delete call;
}
