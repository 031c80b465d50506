#include "control/runner.hpp"

namespace ipoib {

void await_work(EventLoop& loop, Workers& workers) {
  if (!workers.is_inline()) {
    loop.run_once(Engine::tick);
    return;
  }

  constexpr Duration longest_stretch = 1ms;
  constexpr unsigned turns_between_looks = 32;
  const Instant start = Clock::now();
  const Instant until = start + longest_stretch;
  const Instant next_tick = start + Engine::tick;
  for (unsigned turns = 1; !workers.bell().has_rung(); ++turns) {
    const Workers::Round round = workers.turn_or_sleep(0, loop.fd());
    if (round.slept ? round.woken_by_other || Clock::now() >= next_tick
                    : turns % turns_between_looks == 0 && Clock::now() >= until) {
      break;
    }
  }
  loop.run_once({});
}

}  // namespace ipoib
