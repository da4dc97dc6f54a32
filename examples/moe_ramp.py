"""An MoE schedule whose first and last batches are small, so that little communication is left to expose."""

import fusesim


@fusesim.schedule("moe", middle=[2, 1, 4], sms=[16, 24])
def ramp(schedule: fusesim.Schedule, middle: int, sms: int) -> None:
    """While the experts work on one batch of tokens, the next is dispatched and the last is combined."""
    batches = fusesim.portions([1, *[3] * middle, 1])
    for me in range(schedule.ranks):
        main, outward, back = (schedule.stream(me, number) for number in range(3))
        main.shared_experts()  # They need no token from elsewhere, so they hide the first dispatch.
        for batch in batches:
            outward.dispatch(batch, sms=sms)
            main.follow(outward)
            main.experts(batch)
            back.follow(main)
            back.combine(batch, sms=sms)
            back.collect(batch)


if __name__ == "__main__":
    small = {"ranks": 4, "tokens": 24, "hidden": 32, "ffn": 16, "experts": 8, "top_k": 2, "shared_experts": 1}
    assert fusesim.run(ramp, **small).ok

    layer = {"ranks": 16, "tokens": 4096, "hidden": 7168, "ffn": 2048, "experts": 256, "top_k": 8, "shared_experts": 1}
    print(fusesim.predict(ramp, **layer))
    tuned = fusesim.tune(ramp, **layer)
    print(tuned)

    prefill = {"config": "deepseek-v3", "system": "h200-sxm", "tp": 1, "dp": 16, "ep": 16, "batch": 16, "seq": 4096}
    step = fusesim.predict("model", **prefill, own=ramp, fusions={"experts": ramp})
    print(f"DeepSeek-V3's prefill: {step.speedup:.2f}x")
