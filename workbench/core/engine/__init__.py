"""Running a plan one step at a time: queues, the scheduler and its bound, and shedding."""
