package main

import (
	"fmt"
	"slices"
)

// dayTable compares what days cost. It counts tokens, so the machine's load doesn't change its figures.
func (b *bench) dayTable() table {
	t := table{name: "day", columns: []string{
		"Dollars a day, at list prices", "SDK", "subgate", "Times cheaper", "If a read costs 0.1", "With `keepWarm: false`", "Renewals a day", "Renewals that missed",
	}}
	var binary string
	var alwaysOnSDK *diary
	for _, d := range days {
		t.rows = append(t.rows, row{name: d.name, measure: func(h *harness) []string {
			if binary == "" {
				binary = buildOnClock(h, b.binary+"-clock")
			}
			var warm, cold, baseline *diary
			h.each(2, func(h *harness, i int) {
				if i == 0 {
					warm = b.live(h, binary, d, true)
					return
				}
				cold = b.live(h, binary, d, false)
				switch {
				case !d.compacts:
					baseline = b.replayOnSDK(h, cold)
				case alwaysOnSDK != nil:
					baseline = alwaysOnSDK
				default:
					baseline = b.replayOnSDK(h, b.live(h, binary, alwaysOn, false))
				}
			})
			if d.name == alwaysOn.name {
				alwaysOnSDK = baseline
			}
			checkSameRequests(h, warm, cold)
			return costCells(warm, cold, baseline)
		}})
	}
	return t
}

// checkSameRequests fails unless renewals have changed nothing of what the model was really asked.
func checkSameRequests(h *harness, warm, cold *diary) {
	with, without := warm.realCalls(), cold.realCalls()
	for i, c := range with[:min(len(with), len(without))] {
		if !slices.Equal(c.digest, without[i].digest) {
			h.Fatalf("with keepWarm, request %d of %d differs, %s into the run", i+1, len(with), c.at.Sub(warm.start))
		}
	}
	if len(with) != len(without) || len(without) == 0 {
		h.Fatalf("the model got %d real requests with keepWarm, and %d without", len(with), len(without))
	}
}

func costCells(warm, cold, baseline *diary) []string {
	var renewals, misses float64
	for _, c := range warm.counted() {
		if c.kind == renewalCall {
			renewals++
			if c.usage.CacheWriteTokens > c.usage.CacheReadTokens {
				misses++
			}
		}
	}
	timesCheaper := func(d *diary, readPrice float64) string {
		return fmt.Sprintf("%.2fx", baseline.dollarsADay(readPrice)/d.dollarsADay(readPrice))
	}
	return []string{
		fmt.Sprintf("%.2f", baseline.dollarsADay(opusReadPrice)), fmt.Sprintf("%.2f", warm.dollarsADay(opusReadPrice)),
		timesCheaper(warm, opusReadPrice), timesCheaper(warm, otherReadPrice), timesCheaper(cold, opusReadPrice),
		fmt.Sprintf("%.1f", renewals/float64(warm.days-warm.warmUp)), fmt.Sprint(misses),
	}
}
