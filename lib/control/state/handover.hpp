#pragma once

#include <string>

#include "control/engine.hpp"
#include "control/state/saved_state.hpp"

// Passes what an engine has learnt to the one that takes its place, in the order given here.
namespace ipoib {

// For parse_state(). It changes nothing, and the workers go on forwarding.
std::string save_state(Engine& engine);

// Closes every connection, and tells its peer. From now on the SA hears nothing from this engine,
// so its memberships outlive it. The engine must not step again.
void prepare_handover(Engine& engine);

// Before the engine's first step. An interface gets only what was saved under its name, in its VRF
// and on its link. That is used at once, and confirmed in the background.
void restore_state(Engine& engine, SavedState state);

}  // namespace ipoib
