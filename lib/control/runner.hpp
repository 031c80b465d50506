#pragma once

#include "control/engine.hpp"

namespace ipoib {

// One round of the control core, in real time: waits for something to do or for the next tick, and
// meanwhile is the worker if there is no other. Follow it with Engine::step().
void await_work(EventLoop& loop, Workers& workers);

}  // namespace ipoib
