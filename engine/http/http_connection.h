// One client's connection, from its first byte to its close. Boost's headers are slow to compile,
// so only http_server.cc includes this file.
#pragma once

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <chrono>
#include <list>
#include <memory>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>

#include "engine/http/http_server.h"

namespace shoal::beast_server {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;
using HttpClock = std::chrono::steady_clock;

inline constexpr size_t kMostHeadBytes = 16 << 10;
inline constexpr size_t kHeadReadBytes = 4 << 10;
inline constexpr size_t kBodyReadBytes = 64 << 10;
inline constexpr size_t kMostClosing = 64;  // A closing connection still takes a file descriptor.
// Once the server drains, a request has the first time to begin, and the second to end.
inline constexpr double kLastIdleSeconds = 0.25;
inline constexpr double kLastSeconds = 3;

// Beast's own body would take all the memory that Content-Length claims.
struct GrowingBody : http::string_body {
  struct reader : http::string_body::reader {
    using http::string_body::reader::reader;
    void init(const boost::optional<uint64_t>& length, error_code& error) {
      constexpr uint64_t kMostReserved = 256 << 10;
      http::string_body::reader::init(std::min(length.value_or(0), kMostReserved), error);
    }
  };
};

inline HttpClock::time_point SecondsFromNow(double seconds) {
  return HttpClock::now() +
         std::chrono::duration_cast<HttpClock::duration>(std::chrono::duration<double>(seconds));
}

class HttpConnection;
using ConnectionList = std::list<std::shared_ptr<HttpConnection>>;

// What a server and its connections share. Only `loop` may be used from other threads.
struct HttpHub {
  size_t CountOpen() const { return waiting.size() + busy.size(); }

  HttpLimits limits;
  HttpServer::Handler handler;
  asio::io_context loop{1};
  // The loop must go on while other threads work on the only requests.
  asio::executor_work_guard<asio::io_context::executor_type> running = asio::make_work_guard(loop);
  // Each connection is in one of these lists, which have the oldest first.
  ConnectionList waiting;  // These wait for a request, or for the rest of one.
  ConnectionList busy;
  ConnectionList closing;
  HttpCounts counts;
  bool draining = false;
  std::array<char, kBodyReadBytes> discarded;
};

class HttpConnection : public std::enable_shared_from_this<HttpConnection> {
 public:
  HttpConnection(HttpHub& hub, tcp::socket socket)
      : hub_(hub), socket_(std::move(socket)), timer_(hub.loop) {}

  void Open() {
    error_code ignored;
    socket_.set_option(tcp::no_delay(true), ignored);
    fcntl(socket_.native_handle(), F_SETFD, FD_CLOEXEC);
    list_ = &hub_.waiting;
    place_ = list_->insert(list_->end(), shared_from_this());
    AwaitRequest(hub_.limits.request_seconds);
  }

  // Ends the connection. Between two requests it sends no answer, which the client would take for
  // the answer to its next request.
  void Dismiss(int status, std::string_view message) {
    has_answered_ && !has_begun_ ? Close() : Refuse(status, message);
  }

  // Shortens the deadline once the server drains.
  void Hurry() {
    if (!is_handled_) SetDeadline(timer_.expiry());
  }

  void Close() {
    if (list_ == nullptr) return;
    const auto self = shared_from_this();
    error_code ignored;
    socket_.close(ignored);
    timer_.cancel();
    Charge(0);
    std::exchange(list_, nullptr)->erase(place_);
    if (hub_.draining && hub_.CountOpen() + hub_.closing.size() == 0) hub_.running.reset();
  }

 private:
  void MoveTo(ConnectionList& list) {
    list.splice(list.end(), *std::exchange(list_, &list), place_);
  }

  // Counts `bytes` as what this connection now holds of HttpLimits::buffered_bytes.
  void Charge(int64_t bytes) { hub_.counts.buffered_bytes += bytes - std::exchange(bytes_, bytes); }

  void SetDeadline(HttpClock::time_point time) {
    if (hub_.draining) {
      time = std::min(time, SecondsFromNow(has_begun_ ? kLastSeconds : kLastIdleSeconds));
    }
    timer_.expires_at(time);
    timer_.async_wait([this, self = shared_from_this()](error_code cancelled) {
      if (cancelled || is_handled_ || timer_.expiry() > HttpClock::now()) return;
      if (list_ != &hub_.waiting) return Close();
      if (hub_.draining) return Dismiss(503, "the server is stopping");
      Dismiss(408, Cat("the request did not arrive within ", hub_.limits.request_seconds, " s"));
    });
  }

  void AwaitRequest(double seconds) {
    MoveTo(hub_.waiting);
    has_begun_ = is_head_ = false;
    head_bytes_ = 0;
    parser_.emplace();
    parser_->header_limit(kMostHeadBytes);
    parser_->body_limit(static_cast<uint64_t>(hub_.limits.body_bytes));
    input_.shrink_to_fit();
    SetDeadline(SecondsFromNow(seconds));
    input_.size() == 0 ? Read() : TakeInput();
  }

  void Read() {
    socket_.async_read_some(
        input_.prepare(parser_->is_header_done() ? kBodyReadBytes : kHeadReadBytes),
        [this, self = shared_from_this()](error_code error, size_t bytes) {
          if (list_ != &hub_.waiting) return;
          if (error) return has_begun_ ? Refuse(400, "the request was cut off") : Close();
          input_.commit(bytes);
          TakeInput();
        });
  }

  void TakeInput() try {
    if (!std::exchange(has_begun_, true)) {
      MoveTo(hub_.waiting);
      SetDeadline(SecondsFromNow(hub_.limits.request_seconds));
    }
    const bool had_head = parser_->is_header_done();
    error_code error;
    while (!error && input_.size() > 0 && !parser_->is_done()) {
      const bool in_head = !parser_->is_header_done();
      const size_t bytes = parser_->put(input_.data(), error);
      input_.consume(bytes);
      if (in_head) head_bytes_ += bytes;
    }
    if (error == http::error::body_limit) {
      return Refuse(413,
                    Cat("the body has more than the limit of ", hub_.limits.body_bytes, " bytes"));
    }
    if (error == http::error::header_limit ||
        (error == http::error::need_more && input_.size() > kMostHeadBytes) ||
        head_bytes_ > kMostHeadBytes) {
      return Refuse(431, Cat("the headers have more than ", kMostHeadBytes, " bytes"));
    }
    if (error && error != http::error::need_more) {
      return Refuse(400, Cat("the request is not valid HTTP: ", error.message()));
    }
    Charge(std::ssize(parser_->get().body()));
    // The largest unfinished request gives way, so that stalled uploads keep no small one out.
    while (bytes_ > 0 && hub_.counts.buffered_bytes > hub_.limits.buffered_bytes) {
      const auto largest = std::ranges::max(hub_.waiting, {}, &HttpConnection::bytes_);
      largest->Refuse(503, "the server holds too many bytes of requests; try again");
      if (largest.get() == this) return;
    }
    if (parser_->is_done()) return Handle();
    if (!had_head && parser_->is_header_done() &&
        boost::beast::iequals(parser_->get()[http::field::expect], "100-continue")) {
      constexpr std::string_view kGoOn = "HTTP/1.1 100 Continue\r\n\r\n";
      socket_.non_blocking(true, error);
      if (socket_.send(asio::buffer(kGoOn.data(), kGoOn.size()), 0, error) < kGoOn.size()) {
        return Close();
      }
    }
    Read();
  } catch (const std::exception&) {  // No memory is left, or a trailer is too long for Beast.
    Refuse(503, "the server has no room for the request");
  }

  void Handle() {
    auto& message = parser_->get();
    const std::string target(message.target());
    HttpRequest request = {.method = std::string(message.method_string()),
                           .path = target.substr(0, target.find('?')),
                           .body = std::move(message.body())};
    for (const auto& field : message) {
      request.headers.emplace_back(std::string(field.name_string()), std::string(field.value()));
    }
    is_head_ = message.method() == http::verb::head;
    MoveTo(hub_.busy);
    is_handled_ = true;
    hub_.handler(std::move(request), [this, self = shared_from_this()](HttpAnswer answer) {
      asio::post(hub_.loop, [this, self, answer = std::move(answer)]() mutable {
        if (list_ != &hub_.busy) return;
        answer.ends_connection |= hub_.draining || !parser_->keep_alive();
        Write(std::move(answer));
      });
    });
  }

  void Refuse(int status, std::string_view message) {
    HttpAnswer answer = HttpError(status, message);
    answer.ends_connection = true;
    error_code ignored;
    socket_.cancel(ignored);
    parser_.reset();
    Charge(0);
    StartClosing();
    Write(std::move(answer));
  }

  void Write(HttpAnswer answer) {
    ++hub_.counts.answers[answer.status];
    http::response<http::string_body> head;
    head.result(answer.status);
    head.set(http::field::content_type, answer.content_type);
    head.content_length(answer.body.size());
    head.set(http::field::connection, answer.ends_connection ? "close" : "keep-alive");
    for (const auto& [name, value] : answer.headers) head.set(name, value);
    std::ostringstream text;
    text << head.base();
    output_ = text.str();
    if (!is_head_) output_ += answer.body;

    Charge(std::ssize(output_));
    is_handled_ = false;
    has_answered_ = true;
    SetDeadline(SecondsFromNow(hub_.limits.request_seconds));
    asio::async_write(
        socket_, asio::buffer(output_),
        [this, self = shared_from_this(), ends = answer.ends_connection](error_code error, size_t) {
          if (error || list_ == nullptr) return Close();
          std::string().swap(output_);
          Charge(0);
          if (!ends) return AwaitRequest(hub_.limits.idle_seconds);
          socket_.shutdown(tcp::socket::shutdown_send, error);
          input_ = boost::beast::flat_buffer();
          StartClosing();
          Discard();
        });
  }

  void StartClosing() {
    MoveTo(hub_.closing);
    if (hub_.closing.size() > kMostClosing) hub_.closing.front()->Close();
  }

  // Closing with unread input resets the connection. A client that sends its whole request before
  // it reads would then lose the answer.
  void Discard() {
    socket_.async_read_some(asio::buffer(hub_.discarded),
                            [this, self = shared_from_this()](error_code error, size_t) {
                              error ? Close() : Discard();
                            });
  }

  HttpHub& hub_;
  tcp::socket socket_;
  asio::steady_timer timer_;
  ConnectionList* list_ = nullptr;  // Null once the connection is closed.
  ConnectionList::iterator place_;
  boost::beast::flat_buffer input_;
  std::optional<http::request_parser<GrowingBody>> parser_;
  std::string output_;
  size_t head_bytes_ = 0;
  int64_t bytes_ = 0;  // Its part of HttpCounts::buffered_bytes.
  bool has_begun_ = false;
  bool is_head_ = false;
  bool is_handled_ = false;  // The handler has the request, so no deadline holds.
  bool has_answered_ = false;
};

}  // namespace shoal::beast_server
