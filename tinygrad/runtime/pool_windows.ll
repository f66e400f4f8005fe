; The pool's locks, threads and clock on Windows, where a lock and a condition start as zeros.

declare ptr @CreateThread(ptr, i64, ptr, ptr, i32, ptr)
declare void @AcquireSRWLockExclusive(ptr)
declare void @ReleaseSRWLockExclusive(ptr)
declare i32 @SleepConditionVariableSRW(ptr, ptr, i32, i32)
declare void @WakeConditionVariable(ptr)
declare i32 @SwitchToThread()
declare i64 @GetTickCount64()
declare i32 @QueryPerformanceCounter(ptr)
declare i32 @QueryPerformanceFrequency(ptr)

; Start a lane's worker, and tell whether that worked.
define i32 @start(ptr %lane) nounwind {
entry:
  %thread = call ptr @CreateThread(ptr null, i64 0, ptr @worker, ptr %lane, i32 0, ptr null)
  %has.started = icmp ne ptr %thread, null
  %answer = zext i1 %has.started to i32
  ret i32 %answer
}

define internal void @sleep.on(ptr %condition, ptr %mutex) nounwind {
entry:
  call i32 @SleepConditionVariableSRW(ptr %condition, ptr %mutex, i32 -1, i32 0)
  ret void
}

define internal i64 @nanoseconds(i1 %is.exact) nounwind {
entry:
  %count.at = alloca i64
  %rate.at = alloca i64
  br i1 %is.exact, label %exact, label %quick
quick:
  %milliseconds = call i64 @GetTickCount64()
  %roughly = mul i64 %milliseconds, 1000000
  ret i64 %roughly
exact:
  call i32 @QueryPerformanceCounter(ptr %count.at)
  call i32 @QueryPerformanceFrequency(ptr %rate.at)
  %count = load i64, ptr %count.at
  %rate = load i64, ptr %rate.at
  %seconds = udiv i64 %count, %rate
  %rest = urem i64 %count, %rate
  %scaled = mul i64 %rest, 1000000000
  %fraction = udiv i64 %scaled, %rate
  %whole = mul i64 %seconds, 1000000000
  %sum = add i64 %whole, %fraction
  ret i64 %sum
}
