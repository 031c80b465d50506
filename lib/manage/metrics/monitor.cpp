#include "manage/metrics/monitor.hpp"

#include <fcntl.h>

#include <algorithm>

#include "base/log.hpp"

namespace ipoib::monitoring {
namespace {

// Loopback may be down yet, and the engine has still to install its addresses.
bool may_come_later(const config::Config& config) {
  const IpAddress& address = config.metrics.address;
  const auto has_it = [&](const config::Interface& interface) {
    return interface.host &&
           std::ranges::count(interface.addresses, address, &IpPrefix::address) != 0;
  };
  return address.is_loopback() || std::ranges::any_of(config.infiniband, has_it) ||
         std::ranges::any_of(config.ethernet, has_it);
}

}  // namespace

Monitor::Monitor(const config::Config& config, std::optional<uint16_t> default_port,
                 FileDescriptor inherited)
    : default_port_(default_port) {
  if (std::optional<Listener> listener = adopt_listener(std::move(inherited))) {
    server_ = std::make_unique<HttpServer>(std::move(*listener));
    has_news_ = true;
  }
  reload(config, [] {});
}

FileDescriptor Monitor::copy_listener() const {
  if (!server_) return {};
  return FileDescriptor(fcntl(server_->listener().socket.get(), F_DUPFD_CLOEXEC, 0));
}

std::optional<Endpoint> Monitor::endpoint_for(const config::Metrics& settings) const {
  const std::optional<uint16_t> port = settings.port ? settings.port : default_port_;
  if (!settings.enabled || !port) return std::nullopt;
  return Endpoint{settings.address, *port};
}

Monitor::Move Monitor::prepare(const config::Config& config) const {
  const std::optional<Endpoint> wanted = endpoint_for(config.metrics);
  const Listener* current = server_ ? &server_->listener() : nullptr;
  if (current != nullptr && current->endpoint == wanted) return {};

  std::unique_ptr<HttpServer> next;
  std::string complaint;
  // A default port that is taken must not keep a gateway from running.
  try {
    if (wanted)
      next = std::make_unique<HttpServer>(listen_on(*wanted, may_come_later(config), current));
  } catch (const PortTaken& error) {
    if (config.metrics.port) throw;
    complaint = error.what();
  } catch (const Error& error) {
    if (config.metrics != config::Metrics{}) throw;
    complaint = error.what();
  }
  return {true, std::move(next), std::move(complaint)};
}

void Monitor::commit(Move move) {
  if (!move.is_needed) return;
  server_ = std::move(move.server);
  has_news_ |= server_ != nullptr || move.complaint != complaint_;
  complaint_ = move.complaint;
}

void Monitor::reload(const config::Config& config, const std::function<void()>& rest) {
  Move move = prepare(config);
  rest();
  commit(std::move(move));
}

void Monitor::log_state() const {
  if (server_) log::info("metrics at http://{}/metrics", to_string(server_->listener().endpoint));
  if (!complaint_.empty()) log::warning("{}", complaint_);
}

void Monitor::advance(Engine& engine) {
  // Only now, so that a start which fails prints nothing but its cause.
  if (std::exchange(has_news_, false)) log_state();
  if (server_) server_->advance(engine);
  telemetry_.advance(engine);
}

}  // namespace ipoib::monitoring
