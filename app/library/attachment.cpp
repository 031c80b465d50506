#include "library/attachment.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/printable.hpp"

namespace ipoib::library {

Attachment::Attachment(Engine& engine, std::string_view name, dpdk_ipoib::Host& host)
    : engine_(engine), name_(name), host_(host) {
  if (engine_.topology().find(name_) == nullptr) {
    throw Error("cannot attach to {}: the file has no interface of that name", printable(name_));
  }
  if (candidate() == nullptr) {
    throw Error("cannot attach to {}, whose traffic goes to Linux: give it `host = false`", name_);
  }
  attach(*candidate());
  engine_.topology().add_observer(*this);
}

Attachment::~Attachment() {
  engine_.topology().remove_observer(*this);
  detach();
}

Interface* Attachment::candidate() const {
  const Topology::Member* member = engine_.topology().find(name_);
  return member != nullptr && !member->common().host ? member->interface : nullptr;
}

void Attachment::before_removing(const Interface& interface) {
  if (&interface != interface_) return;
  detach();
  was_removed_ = true;
}

void Attachment::follow() {
  if (interface_ != nullptr && interface_->link_local() == link_local_) return;
  // Attaching and detaching wait for every worker.
  if (candidate() != nullptr && !engine_.context().workers().are_responsive()) return;
  detach();
  const bool was_attached = std::exchange(was_removed_, false);
  if (Interface* successor = candidate()) return attach(*successor);
  if (!was_attached) return;
  log::warning("{}: the application is cut off until the file has it again, with `host = false`",
               name_);
}

void Attachment::attach(Interface& interface) {
  Context& context = engine_.context();
  std::vector<Queue*> queues;
  queues.reserve(context.workers().size());
  for (unsigned worker = 0; worker < context.workers().size(); ++worker) {
    const QueueContext lent{context.pools().general(worker), &context.workers()[worker].drops()};
    queues.push_back(
        &queues_.emplace_back(host_, worker, interface.id(), interface.link_local(), lent));
  }
  interface_ = &interface;
  link_local_ = interface.link_local();
  interface.set_host_queues(&polled_.emplace(context.workers(), queues, 0, /*is_host=*/true));
}

void Attachment::detach() {
  if (interface_ == nullptr) return;
  interface_->set_host_queues(nullptr);
  interface_ = nullptr;
  polled_.reset();
  for (HostQueue& queue : queues_) queue.discard(engine_.context().drops());
  queues_.clear();
}

}  // namespace ipoib::library
