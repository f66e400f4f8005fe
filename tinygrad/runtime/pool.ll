; The thread pool, and the loop that runs a table of kernel calls on it.
;
; A call's work items are cut into chunks, and each thread is dealt an equal run of them. A thread
; claims a chunk by counting down its lane's `left`. When its own lane is empty it takes from the
; others, so a slow or absent core only costs the chunk that it holds.
;
; The job's fields are read only after a claim, and the caller changes them only once every chunk
; is done. So a late thread can never run one job's chunk with another job's arguments.
;
; pool.py mirrors these layouts. Fields that different threads write lie on different cache lines.
; pool_posix.ll or pool_windows.ll follows this file, with what it needs of the system.

;              kernel args items share threads           done            lanes
%Pool = type { ptr,   ptr, i64,  i64,  i64, [11 x i64],  i64, [15 x i64], [0 x %Lane] }
;              left asleep scratch pool number           mutex       condition
%Lane = type { i64, i64,   ptr,    ptr, i64, [11 x i64], [16 x i64], [16 x i64] }

declare i64 @llvm.umin.i64(i64, i64)
$DECLARE_PAUSE

; Run chunks until no lane has any left, starting with lane %me.
define internal void @work(ptr %pool, i64 %me, ptr %scratch) nounwind {
entry:
  %args.at = getelementptr %Pool, ptr %pool, i32 0, i32 1
  %items.at = getelementptr %Pool, ptr %pool, i32 0, i32 2
  %share.at = getelementptr %Pool, ptr %pool, i32 0, i32 3
  %threads.at = getelementptr %Pool, ptr %pool, i32 0, i32 4
  %done.at = getelementptr %Pool, ptr %pool, i32 0, i32 6
  %lanes = load atomic i64, ptr %threads.at acquire, align 8
  br label %visit
visit:
  %turn = phi i64 [0, %entry], [%next.turn, %leave]
  %ahead = add i64 %me, %turn
  %number = urem i64 %ahead, %lanes
  %left.at = getelementptr %Pool, ptr %pool, i32 0, i32 8, i64 %number, i32 0
  br label %peek
peek:
  %seen = load atomic i64, ptr %left.at acquire, align 8
  %has.any = icmp sgt i64 %seen, 0
  br i1 %has.any, label %claim, label %leave
claim:
  %left = atomicrmw sub ptr %left.at, i64 1 acq_rel
  %is.ours = icmp sgt i64 %left, 0
  br i1 %is.ours, label %run, label %leave
run:
  %kernel = load ptr, ptr %pool
  %args = load ptr, ptr %args.at
  %items = load i64, ptr %items.at
  %share = load i64, ptr %share.at
  %threads = load atomic i64, ptr %threads.at monotonic, align 8
  %chunks = mul i64 %share, %threads
  %lane.start = mul i64 %number, %share
  %lane.end = add i64 %lane.start, %share
  %chunk = sub i64 %lane.end, %left
  %scaled.begin = mul i64 %chunk, %items
  %scaled.end = add i64 %scaled.begin, %items
  %begin = udiv i64 %scaled.begin, %chunks
  %end = udiv i64 %scaled.end, %chunks
  call void %kernel(ptr %args, i64 %begin, i64 %end, ptr %scratch)
  %counted = atomicrmw add ptr %done.at, i64 1 release
  br label %peek
leave:
  %next.turn = add i64 %turn, 1
  %more = icmp ult i64 %next.turn, %lanes
  br i1 %more, label %visit, label %exit
exit:
  ret void
}

; A worker thread: spin for a while after each job, since the next is usually close, then sleep.
define ptr @worker(ptr %lane) nounwind {
entry:
  %asleep.at = getelementptr %Lane, ptr %lane, i32 0, i32 1
  %scratch.at = getelementptr %Lane, ptr %lane, i32 0, i32 2
  %pool.at = getelementptr %Lane, ptr %lane, i32 0, i32 3
  %number.at = getelementptr %Lane, ptr %lane, i32 0, i32 4
  %mutex = getelementptr %Lane, ptr %lane, i32 0, i32 6
  %condition = getelementptr %Lane, ptr %lane, i32 0, i32 7
  %scratch = load ptr, ptr %scratch.at
  %pool = load ptr, ptr %pool.at
  %number = load i64, ptr %number.at
  br label %spin
spin:
  %spins = phi i64 [0, %entry], [%more.spins, %pause], [0, %busy], [0, %wake]
  %left = load atomic i64, ptr %lane acquire, align 8
  %has.work = icmp sgt i64 %left, 0
  br i1 %has.work, label %busy, label %pause
busy:
  call void @work(ptr %pool, i64 %number, ptr %scratch)
  br label %spin
pause:
  $PAUSE
  %more.spins = add i64 %spins, 1
  %is.patient = icmp ult i64 %more.spins, $WORKER_SPINS
  br i1 %is.patient, label %spin, label %doze
doze:
  $LOCK(ptr %mutex)
  store atomic i64 1, ptr %asleep.at seq_cst, align 8
  %last.look = load atomic i64, ptr %lane seq_cst, align 8
  %just.came = icmp sgt i64 %last.look, 0
  br i1 %just.came, label %wake, label %sleep
sleep:
  call void @sleep.on(ptr %condition, ptr %mutex)
  br label %wake
wake:
  store atomic i64 0, ptr %asleep.at seq_cst, align 8
  $UNLOCK(ptr %mutex)
  br label %spin
}

; Share one call among %threads threads, the caller among them, and wait for it.
define internal void @share(ptr %pool, ptr %kernel, ptr %args, i64 %items, i64 %threads, ptr %scratch) nounwind {
entry:
  %padded = add i64 %items, %threads
  %rounded = sub i64 %padded, 1
  %each = udiv i64 %rounded, %threads
  %share = call i64 @llvm.umin.i64(i64 %each, i64 $CHUNKS_PER_THREAD)
  %chunks = mul i64 %share, %threads
  %args.at = getelementptr %Pool, ptr %pool, i32 0, i32 1
  %items.at = getelementptr %Pool, ptr %pool, i32 0, i32 2
  %share.at = getelementptr %Pool, ptr %pool, i32 0, i32 3
  %threads.at = getelementptr %Pool, ptr %pool, i32 0, i32 4
  %done.at = getelementptr %Pool, ptr %pool, i32 0, i32 6
  store ptr %kernel, ptr %pool
  store ptr %args, ptr %args.at
  store i64 %items, ptr %items.at
  store i64 %share, ptr %share.at
  store atomic i64 %threads, ptr %threads.at release, align 8
  store atomic i64 0, ptr %done.at release, align 8
  br label %deal
deal:
  %number = phi i64 [0, %entry], [%next, %dealt]
  %lane = getelementptr %Pool, ptr %pool, i32 0, i32 8, i64 %number
  %asleep.at = getelementptr %Lane, ptr %lane, i32 0, i32 1
  store atomic i64 %share, ptr %lane seq_cst, align 8
  %asleep = atomicrmw xchg ptr %asleep.at, i64 0 seq_cst
  %needs.waking = icmp ne i64 %asleep, 0
  br i1 %needs.waking, label %wake, label %dealt
wake:
  %mutex = getelementptr %Lane, ptr %lane, i32 0, i32 6
  %condition = getelementptr %Lane, ptr %lane, i32 0, i32 7
  $LOCK(ptr %mutex)
  $UNLOCK(ptr %mutex)
  $SIGNAL(ptr %condition)
  br label %dealt
dealt:
  %next = add i64 %number, 1
  %more = icmp ult i64 %next, %threads
  br i1 %more, label %deal, label %help
help:
  call void @work(ptr %pool, i64 0, ptr %scratch)
  br label %wait
wait:
  %spins = phi i64 [0, %help], [%more.spins, %pause], [%more.spins, %yield]
  %done = load atomic i64, ptr %done.at acquire, align 8
  %is.over = icmp eq i64 %done, %chunks
  br i1 %is.over, label %exit, label %pause
pause:
  $PAUSE
  %more.spins = add i64 %spins, 1
  %is.patient = icmp ult i64 %more.spins, $CALLER_SPINS
  br i1 %is.patient, label %wait, label %yield
yield:
  $YIELD()
  br label %wait
exit:
  ret void
}

; A call is {kernel, items, threads, count}, followed by `count` arguments {parameter, offset},
; which stand for params[parameter] + offset.
define internal void @bind(ptr %call, ptr %params, ptr %args) nounwind {
read:
  %count.at = getelementptr i64, ptr %call, i64 3
  %pairs = getelementptr i64, ptr %call, i64 4
  %count = load i64, ptr %count.at
  br label %bind
bind:
  %i = phi i64 [0, %read], [%next.i, %bind]
  %parameter.at = getelementptr [2 x i64], ptr %pairs, i64 %i, i64 0
  %offset.at = getelementptr [2 x i64], ptr %pairs, i64 %i, i64 1
  %parameter = load i64, ptr %parameter.at
  %offset = load i64, ptr %offset.at
  %base.at = getelementptr i64, ptr %params, i64 %parameter
  %base = load i64, ptr %base.at
  %value = add i64 %base, %offset
  %arg.at = getelementptr i64, ptr %args, i64 %i
  store i64 %value, ptr %arg.at
  %next.i = add i64 %i, 1
  %more = icmp ult i64 %next.i, %count
  br i1 %more, label %bind, label %exit
exit:
  ret void
}

define internal void @launch(ptr %pool, ptr %call, ptr %args) nounwind {
read:
  %scratch.at = getelementptr %Pool, ptr %pool, i32 0, i32 8, i64 0, i32 2
  %scratch = load ptr, ptr %scratch.at
  %items.at = getelementptr i64, ptr %call, i64 1
  %threads.at = getelementptr i64, ptr %call, i64 2
  %kernel = load ptr, ptr %call
  %items = load i64, ptr %items.at
  %threads = load i64, ptr %threads.at
  %is.small = icmp ule i64 %threads, 1
  br i1 %is.small, label %alone, label %shared
alone:
  call void %kernel(ptr %args, i64 0, i64 %items, ptr %scratch)
  ret void
shared:
  call void @share(ptr %pool, ptr %kernel, ptr %args, i64 %items, i64 %threads, ptr %scratch)
  ret void
}

; A jump is a call that starts {code, first, target}, with a code below 8. It stores its arguments
; in params[first] and on. Then it tests the first of them, or under bit 0 of the code the byte that
; it points at. Bit 1 jumps to the word `target` of the table on zero, and bit 2 on anything else.
define internal i64 @jump(ptr %call, ptr %params, ptr %args, i64 %count, i64 %following) nounwind {
read:
  %first.at = getelementptr i64, ptr %call, i64 1
  %target.at = getelementptr i64, ptr %call, i64 2
  %code = load i64, ptr %call
  %first = load i64, ptr %first.at
  %target = load i64, ptr %target.at
  %registers = getelementptr i64, ptr %params, i64 %first
  br label %move
move:
  %i = phi i64 [0, %read], [%next.i, %move]
  %arg.at = getelementptr i64, ptr %args, i64 %i
  %register.at = getelementptr i64, ptr %registers, i64 %i
  %value = load i64, ptr %arg.at
  store i64 %value, ptr %register.at
  %next.i = add i64 %i, 1
  %more = icmp ult i64 %next.i, %count
  br i1 %more, label %move, label %choose
choose:
  %number = load i64, ptr %args
  %is.while = trunc i64 %code to i1
  br i1 %is.while, label %look, label %test
look:
  %flag.at = inttoptr i64 %number to ptr
  %flag = load i8, ptr %flag.at
  %wide.flag = zext i8 %flag to i64
  br label %test
test:
  %tested = phi i64 [%number, %choose], [%wide.flag, %look]
  %is.zero = icmp eq i64 %tested, 0
  %bit = select i1 %is.zero, i64 2, i64 4
  %masked = and i64 %code, %bit
  %is.taken = icmp ne i64 %masked, 0
  %words = select i1 %is.taken, i64 %target, i64 %following
  ret i64 %words
}

; Run calls of %table until none is left or a slice of time is over, so that Python sees signals.
; %progress counts the words of the table that are done. If %times is given, it gets the seconds that
; each call took, at the same position as the call has in the table.
define void @run(ptr %pool, ptr %table, ptr %table.end, ptr %params, ptr %args, ptr %progress, ptr %times) nounwind {
entry:
  %is.timed = icmp ne ptr %times, null
  %start = call i64 @nanoseconds(i1 %is.timed)
  %deadline = add i64 %start, $SLICE_NANOSECONDS
  br label %next
next:
  %before = phi i64 [%start, %entry], [%after, %done], [%after, %time]
  %words = load i64, ptr %progress
  %call = getelementptr i64, ptr %table, i64 %words
  %is.over = icmp eq ptr %call, %table.end
  %is.late = icmp sgt i64 %before, %deadline
  %stops = or i1 %is.over, %is.late
  br i1 %stops, label %exit, label %bind
bind:
  %count.at = getelementptr i64, ptr %call, i64 3
  %count = load i64, ptr %count.at
  %pairs = shl i64 %count, 1
  %length = add i64 %pairs, 4
  %following = add i64 %words, %length
  call void @bind(ptr %call, ptr %params, ptr %args)
  %code = load i64, ptr %call
  %is.jump = icmp ult i64 %code, 8
  br i1 %is.jump, label %jump, label %launch
jump:
  %target = call i64 @jump(ptr %call, ptr %params, ptr %args, i64 %count, i64 %following)
  br label %done
launch:
  call void @launch(ptr %pool, ptr %call, ptr %args)
  br label %done
done:
  %more.words = phi i64 [%target, %jump], [%following, %launch]
  store i64 %more.words, ptr %progress
  %after = call i64 @nanoseconds(i1 %is.timed)
  br i1 %is.timed, label %time, label %next
time:
  %taken = sub i64 %after, %before
  %real = sitofp i64 %taken to double
  %seconds = fmul double %real, 1.0e-9
  %time.at = getelementptr double, ptr %times, i64 %words
  %earlier = load double, ptr %time.at
  %total = fadd double %earlier, %seconds
  store double %total, ptr %time.at
  %runs.at = getelementptr double, ptr %time.at, i64 1  ; the next word counts the call's launches
  %runs = load double, ptr %runs.at
  %more.runs = fadd double %runs, 1.0
  store double %more.runs, ptr %runs.at
  br label %next
exit:
  ret void
}
