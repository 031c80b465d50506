#include "manage/restart/predecessor.hpp"

#include "base/error.hpp"
#include "manage/restart/channel.hpp"
#include "manage/restart/program.hpp"

namespace ipoib::restart {
namespace {

Message await_message(const Channel& channel) {
  while (true) {
    const bool was_closed = channel.is_closed();
    if (std::optional<Message> message = channel.receive(1s)) return std::move(*message);
    if (was_closed) throw Error("the daemon that was to be replaced has ended");
  }
}

}  // namespace

std::unique_ptr<Predecessor> Predecessor::find() {
  FileDescriptor socket = Program::accept(variable);
  return socket ? std::make_unique<Predecessor>(std::move(socket)) : nullptr;
}

Predecessor::Predecessor(FileDescriptor socket)
    : channel_(std::make_unique<Channel>(std::move(socket))),
      invitation_(Invitation::decode(await_message(*channel_))) {
  const FileDescriptor log = std::move(invitation_.log);
  if (log) dup2(log.get(), STDERR_FILENO);
}

Predecessor::~Predecessor() = default;

Handover Predecessor::await_handover() const {
  channel_->send(Message(api::Json{{"ready", true}}));
  return Handover::decode(await_message(*channel_));
}

void Predecessor::say_serving() const { channel_->send(Message(api::Json{{"serving", true}})); }

bool Predecessor::refuse(std::string_view cause) const {
  return channel_->send(Message(api::Json{{"refused", cause}}));
}

bool Predecessor::has_left() const { return channel_->is_closed(); }

}  // namespace ipoib::restart
