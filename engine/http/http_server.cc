// Accepts connections, keeps their number under the limit, and drains them at the end.
#include "engine/http/http_server.h"

#include <fcntl.h>

#include <chrono>
#include <system_error>
#include <thread>

#include "absl/strings/match.h"
#include "engine/http/http_connection.h"
#include "io/json.h"

namespace shoal::beast_server {
namespace {

ListenAddress AddressOfEndpoint(const tcp::endpoint& endpoint) {
  return {endpoint.address().to_string(), endpoint.port()};
}

// A name with both kinds of address, such as localhost, stands for its IPv4 one.
absl::StatusOr<tcp::endpoint> FindEndpoint(const ListenAddress& address) {
  asio::io_context context;
  error_code error;
  const auto found = tcp::resolver(context).resolve(address.host, Cat(address.port),
                                                    tcp::resolver::numeric_service, error);
  if (error) return BadInput("cannot find the host ", address.host, ": ", error.message());
  for (const auto& entry : found) {
    if (entry.endpoint().address().is_v4()) return entry.endpoint();
  }
  return found.begin()->endpoint();
}

absl::Status CannotListen(const tcp::endpoint& endpoint, const error_code& error) {
  const std::string what = Cat("cannot listen on ", AddressOfEndpoint(endpoint).Text(), ": ");
  switch (error.value()) {
    case EADDRINUSE:
      return BadInput(what, "the port is already in use; choose another");
    case EADDRNOTAVAIL:
      return BadInput(what, "that is not an address of this host; ",
                      endpoint.address().is_v6() ? "[::]" : "0.0.0.0", " stands for all of them");
    case EAFNOSUPPORT:
    case EACCES:
      return BadInput(what, error.message());
    default:
      return absl::InternalError(Cat(what, error.message()));
  }
}

class BeastServer : public HttpServer {
 public:
  BeastServer(const tcp::endpoint& endpoint, const HttpLimits& limits) : hub_{limits} {
    acceptor_.open(endpoint.protocol());
    fcntl(acceptor_.native_handle(), F_SETFD, FD_CLOEXEC);
    acceptor_.set_option(tcp::acceptor::reuse_address(true));
    acceptor_.non_blocking(true);
    acceptor_.bind(endpoint);
    endpoint_ = acceptor_.local_endpoint();
  }
  ~BeastServer() override {
    hub_.loop.stop();
    if (thread_.joinable()) thread_.join();
  }

  ListenAddress address() const override { return AddressOfEndpoint(endpoint_); }

  absl::Status Start(Handler handler) override try {
    hub_.handler = std::move(handler);
    acceptor_.listen();
    Accept();
    thread_ = std::thread([this] { hub_.loop.run(); });
    return absl::OkStatus();
  } catch (const boost::system::system_error& failure) {
    return CannotListen(endpoint_, failure.code());
  } catch (const std::system_error& failure) {
    return absl::InternalError(Cat("cannot start the server's thread: ", failure.what()));
  }

  void Drain() override {
    asio::post(hub_.loop, [this] {
      // These clients are connected already, and may have sent their requests.
      error_code error;
      for (int i = 0; i < hub_.limits.connections && !error; ++i) {
        tcp::socket socket(hub_.loop);
        acceptor_.accept(socket, error);
        if (!error) Admit(std::move(socket));
      }
      acceptor_.close(error);
      hub_.draining = true;
      for (const ConnectionList* list : {&hub_.waiting, &hub_.busy, &hub_.closing}) {
        for (const auto& connection : *list) connection->Hurry();
      }
      if (hub_.CountOpen() + hub_.closing.size() == 0) hub_.running.reset();
    });
    thread_.join();
  }

  HttpCounts counts() const override {
    HttpCounts counts = hub_.counts;
    counts.connections = static_cast<int64_t>(hub_.CountOpen());
    return counts;
  }

 private:
  void Accept() {
    if (!acceptor_.is_open()) return;
    acceptor_.async_accept([this](error_code error, tcp::socket socket) {
      if (!error) {
        Admit(std::move(socket));
        return Accept();
      }
      // Without a free file descriptor, each try would fail at once.
      pause_.expires_after(std::chrono::milliseconds(20));
      pause_.async_wait([this](error_code) { Accept(); });
    });
  }

  void Admit(tcp::socket socket) {
    std::make_shared<HttpConnection>(hub_, std::move(socket))->Open();
    if (std::cmp_less_equal(hub_.CountOpen(), hub_.limits.connections)) return;
    hub_.waiting.front()->Dismiss(
        503, Cat("the server is at its limit of ", hub_.limits.connections, " connections"));
  }

  HttpHub hub_;
  tcp::acceptor acceptor_{hub_.loop};
  tcp::endpoint endpoint_;
  asio::steady_timer pause_{hub_.loop};
  std::thread thread_;
};

}  // namespace
}  // namespace shoal::beast_server

namespace shoal {

std::string_view HttpRequest::Header(std::string_view name) const {
  for (const auto& [key, value] : headers) {
    if (absl::EqualsIgnoreCase(key, ToAbsl(name))) return value;
  }
  return "";
}

HttpAnswer HttpError(int status, std::string_view message) {
  return {status, JsonLine({{"error", message}})};
}

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Bind(const ListenAddress& address,
                                                             const HttpLimits& limits) {
  SHOAL_ASSIGN_OR_RETURN(const auto endpoint, beast_server::FindEndpoint(address));
  try {
    return std::make_unique<beast_server::BeastServer>(endpoint, limits);
  } catch (const boost::system::system_error& failure) {
    return beast_server::CannotListen(endpoint, failure.code());
  }
}

}  // namespace shoal
