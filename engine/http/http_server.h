// An HTTP/1.1 server on one thread, which waits for no client, so none can hold up another.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/config/listen_address.h"

namespace shoal {

using HttpHeaders = std::vector<std::pair<std::string, std::string>>;

struct HttpRequest {
  // Ignores the case of `name`. Empty if the request has no such header.
  std::string_view Header(std::string_view name) const;

  std::string method;
  std::string path;  // Without the query, and still percent-encoded.
  HttpHeaders headers;
  std::string body;
};

struct HttpAnswer {
  int status = 200;
  std::string body;
  std::string content_type = "application/json";
  HttpHeaders headers;
  bool ends_connection = false;
};

// Its body is {"error": message}.
HttpAnswer HttpError(int status, std::string_view message);

struct HttpLimits {
  int64_t body_bytes = 16'000'000;
  int64_t buffered_bytes = 128'000'000;  // The bodies of all open requests, and their answers.
  // At the limit, the connection that has waited longest for a request makes room for a new one.
  int connections = 1024;
  double request_seconds = 10;  // To send a whole request, and again to read its answer.
  double idle_seconds = 30;     // Between an answer and the next request.
};

struct HttpCounts {
  int64_t connections = 0;
  int64_t buffered_bytes = 0;
  std::map<int, int64_t> answers;  // By status.
};

class HttpServer {
 public:
  // Each request gets exactly one call, from any thread, while the server lives.
  using Respond = std::function<void(HttpAnswer)>;
  // Runs on the server's thread, and so must not wait.
  using Handler = std::function<void(HttpRequest, Respond)>;

  // Takes the port, or for port 0 a free one. Clients are refused until Start.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Bind(const ListenAddress& address,
                                                          const HttpLimits& limits);
  // Drops all connections at once.
  virtual ~HttpServer() = default;

  // Returns the numeric address and the port that were taken.
  virtual ListenAddress address() const = 0;
  virtual absl::Status Start(Handler handler) = 0;
  // Accepts no more connections, and returns when all requests have been answered.
  virtual void Drain() = 0;
  // Only the handler may call this, or anyone after Drain.
  virtual HttpCounts counts() const = 0;
};

}  // namespace shoal
