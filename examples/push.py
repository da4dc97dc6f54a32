"""The schedule of docs/own-schedules.md: GEMM + ReduceScatter, with each block pushed as soon as it is multiplied."""

import fusesim


def push(ranks: int, m: int, n: int, k: int) -> fusesim.Schedule:
    schedule = fusesim.Schedule("push", "gemm-rs", ranks=ranks, m=m, n=n, k=k)
    partial = schedule.scratch("partial", m, n).split(ranks)
    inbox = schedule.scratch("inbox", m, n).split(ranks)
    for me in range(ranks):
        mine = schedule.buffers(me)
        rows = mine["input"].split(ranks)
        main, side = schedule.stream(me, 0), schedule.stream(me, 1)
        for step in range(1, ranks + 1):
            owner = (me + step) % ranks
            main.gemm(rows[owner], mine["weight"], partial[owner], label=f"multiply for {owner}")
            if owner != me:
                side.follow(main)
                side.put(partial[owner], owner, inbox[me], notify="arrived", label=f"push to {owner}")
        main.wait("arrived", ranks - 1)
        main.sum([partial[me] if peer == me else inbox[peer] for peer in range(ranks)], mine["out"])
    return schedule


if __name__ == "__main__":
    print(fusesim.predict(push(8, 8192, 8192, 28672), system="h100-sxm"))
