#include "control/runner.hpp"

namespace ipoib {

void await_work(EventLoop& loop, Workers& workers) {
  if (!workers.is_inline()) {
    loop.run_once(Engine::tick);
    return;
  }

  constexpr Duration longest_stretch = 1ms;
  constexpr unsigned turns_between_looks = 32;
  const Instant until = Clock::now() + longest_stretch;
  const Instant next_tick = until + Engine::tick;
  for (unsigned turns = 1; !workers.bell().has_rung(); ++turns) {
    const Duration pause = workers.meter_of(0).after_turn(workers.turn());
    if (pause != Duration{} && !workers.polls_constantly()) {
      if (loop.run_once(pause) || Clock::now() >= next_tick) return;
    } else if (turns % turns_between_looks == 0 && Clock::now() >= until) {
      break;
    }
  }
  loop.run_once({});
}

}  // namespace ipoib
