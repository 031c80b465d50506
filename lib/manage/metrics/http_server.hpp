#pragma once

#include <pthread.h>

#include <list>

#include "base/event_loop.hpp"
#include "manage/metrics/listener.hpp"
#include "manage/metrics/sampler.hpp"

struct MHD_Connection;
struct MHD_Daemon;
struct MHD_Response;

namespace ipoib::monitoring {

// GET /metrics, on a thread of the lowest priority. No client ever reaches the control core.
class HttpServer : Pinned {
 public:
  static constexpr size_t max_clients = 32;  // a newcomer displaces the oldest
  static constexpr size_t max_request_size = size_t{16} << 10;
  static constexpr Duration idle_timeout = 10s;

  // Throws Error.
  explicit HttpServer(Listener listener);
  ~HttpServer();

  const Listener& listener() const { return listener_; }
  // For the control core, every tick.
  void advance(Engine& engine) { sampler_.serve(engine); }

 private:
  struct Callbacks;
  struct Free {
    void operator()(MHD_Daemon* daemon) const;
    void operator()(MHD_Response* response) const;
  };
  using Response = std::unique_ptr<MHD_Response, Free>;

  static Response text_response(const std::string& text);
  void run();
  void admit(MHD_Connection* client);
  // False to hang up.
  bool answer(MHD_Connection* client, std::string_view method, std::string_view path);

  Listener listener_;
  Sampler sampler_;
  std::list<MHD_Connection*> clients_;  // oldest first
  Response page_;                       // shared by all who ask while its snapshot lasts
  uint64_t page_serial_ = 0;
  std::unique_ptr<MHD_Daemon, Free> daemon_;
  Doorbell stopping_;
  pthread_t thread_{};
};

}  // namespace ipoib::monitoring
