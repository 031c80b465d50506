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
  Instant now = start;
  for (unsigned turns = 1; !workers.bell().has_rung(); ++turns) {
    const Workers::Round round = workers.turn_or_sleep(0, loop.fd(), next_tick - now);
    if (!round.slept && turns % turns_between_looks != 0) continue;
    now = Clock::now();
    if (round.woken_by_other || now >= (round.slept ? next_tick : until)) break;
  }
  loop.run_once({});
}

}  // namespace ipoib
