#pragma once

#include "share/layout.h"

namespace aliquot::compute {

// Stops and starts this process's work on one GPU.
class Switch {
 public:
  virtual ~Switch() = default;

  // It can change from pre-empting to holding launches, when the driver refuses.
  virtual layout::Control control() const = 0;

  // Takes up to a few milliseconds, and never waits for a call of the program's. False if it has to be tried
  // again.
  virtual bool set_running(bool may_run) = 0;

  // Where launches are held, how much work may be queued ahead. Duration::max() is no bound.
  virtual void set_backlog(Duration most) = 0;
};

}  // namespace aliquot::compute
