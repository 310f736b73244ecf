package doctor

// defaultContextWindow is the size against which the cost of a larger window is given.
const defaultContextWindow = 200_000

// checkContextWindow says what a large window costs. A session grows until DSH compacts it, and every model call pays for its history.
func checkContextWindow(tokens int) finding {
	// This is the part of a long-lived agent's cost, at the default size, that grows with the window.
	const growingPart = 0.75
	factor := 1 - growingPart + growingPart*float64(tokens)/defaultContextWindow
	if factor < 1.5 {
		return pass("%d tokens; with 1000000, a long-lived agent costs about 4 times as much as with %d", tokens, defaultContextWindow)
	}
	return warn("with %d tokens, a long-lived agent costs about %.2g times as much as with %d, because each model call pays for the whole history",
		tokens, factor, defaultContextWindow).withFix("remove contextWindow from the row subgate, unless its sessions need that much")
}
