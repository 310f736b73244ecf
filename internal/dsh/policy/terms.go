package policy

// Terms is what the plugin must know of the limits when it can't reach the bridge process.
// A test writes it to plugin/limits-terms.js.
type Terms struct {
	// A tool is limited if it is in Tools, or starts with ToolPrefix and is not in Harmless.
	Tools      []string `json:"tools"`
	ToolPrefix string   `json:"toolPrefix"`
	Harmless   []string `json:"harmless"`
	// Unchecked has the limited tools that may run when they can't be judged: a goal must stay possible to end.
	Unchecked []string `json:"unchecked"`
	// Looping has the names of the senders by which an agent keeps itself going.
	Looping []string `json:"looping"`
}

// PluginTerms returns the terms of this version.
func PluginTerms() Terms {
	return Terms{
		Tools:      goalTools,
		ToolPrefix: schedulePrefix,
		Harmless:   harmlessTools,
		Unchecked:  []string{UpdateGoal},
		Looping:    []string{kindSchedule, KindGoal, KindSettled},
	}
}
