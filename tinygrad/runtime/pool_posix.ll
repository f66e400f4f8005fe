; The pool's locks, threads and clock on Linux and macOS.

declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_signal(ptr)
declare i32 @sched_yield()
declare i32 @clock_gettime(i32, ptr)

; Start a lane's worker, and tell whether that worked.
define i32 @start(ptr %lane) nounwind {
entry:
  %thread = alloca ptr
  %mutex = getelementptr %Lane, ptr %lane, i32 0, i32 6
  %condition = getelementptr %Lane, ptr %lane, i32 0, i32 7
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  call i32 @pthread_cond_init(ptr %condition, ptr null)
  %error = call i32 @pthread_create(ptr %thread, ptr null, ptr @worker, ptr %lane)
  %has.started = icmp eq i32 %error, 0
  %answer = zext i1 %has.started to i32
  ret i32 %answer
}

define internal void @sleep.on(ptr %condition, ptr %mutex) nounwind {
entry:
  call i32 @pthread_cond_wait(ptr %condition, ptr %mutex)
  ret void
}

define internal i64 @nanoseconds(i1 %is.exact) nounwind {
entry:
  %time = alloca [2 x i64]
  %clock = select i1 %is.exact, i32 $CLOCK, i32 $QUICK_CLOCK
  call i32 @clock_gettime(i32 %clock, ptr %time)
  %fraction.at = getelementptr i64, ptr %time, i64 1
  %seconds = load i64, ptr %time
  %fraction = load i64, ptr %fraction.at
  %whole = mul i64 %seconds, 1000000000
  %sum = add i64 %whole, %fraction
  ret i64 %sum
}
