package settings

import (
	"fmt"
	"strings"
)

// refuseForeign refuses those of the Node gateway's settings that subgate lacks and can't ignore,
// since text would then reach the vendor that the owner meant to keep from it.
func (l *loader) refuseForeign() {
	for _, foreign := range []struct{ name, harmless, lack string }{
		{"MASKA_PDN", "", "can't mask personal data"},
		{"POSTAVSHIK", "anthropic", "serves only anthropic"},
	} {
		name := Prefix + foreign.name
		if value := l.given[name]; value != "" && !strings.EqualFold(value, foreign.harmless) {
			l.errs = append(l.errs, fmt.Errorf("%s: subgate %s; delete this setting to continue without it, or stay on the Node gateway", name, foreign.lack))
		}
		delete(l.given, name)
	}
}
