package policy

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	day      = 24 * time.Hour
	year     = 365 * day
	maxCount = 1_000_000_000
)

// field is a value of a [Policy] in the form that files give it.
type field interface {
	// Set takes the value as it was typed; the items of a list are joined by commas.
	// Its error says what would be right.
	Set(text string) error
	fmt.Stringer
}

// number reads a decimal number. YAML's own rules would take 0600 for octal.
func number(text string) (float64, error) {
	if grouped, _ := regexp.MatchString(`^[1-9]\d{0,2}([., ']\d{3})+$`, text); grouped {
		return 0, errors.New("is ambiguous; write the number with no thousands separator")
	}
	n, err := strconv.ParseFloat(strings.ReplaceAll(text, "_", ""), 64)
	if err != nil || math.IsNaN(n) {
		return 0, errors.New("must be a plain number, with no unit")
	}
	return n, nil
}

type count struct {
	value *int
	least int
}

func (c count) String() string { return strconv.Itoa(*c.value) }

func (c count) Set(text string) error {
	n, err := number(text)
	if err != nil {
		return err
	}
	if n != math.Trunc(n) || n < float64(c.least) || n > maxCount {
		return fmt.Errorf("must be a whole number from %d to %d", c.least, maxCount)
	}
	*c.value = int(n)
	return nil
}

type span struct {
	value *time.Duration
	unit  time.Duration
}

func (s span) String() string {
	if *s.value == 0 {
		return "unset"
	}
	return decimal(float64(*s.value) / float64(s.unit))
}

func (s span) Set(text string) error {
	n, err := number(text)
	if err != nil {
		return err
	}
	length := math.Round(n * float64(s.unit))
	if length < float64(time.Millisecond) || length > float64(year) {
		return fmt.Errorf("must be more than 0 and at most %d, which is a year", year/s.unit)
	}
	*s.value = time.Duration(length)
	return nil
}

// spanOrZero is a span that 0 turns off.
type spanOrZero struct{ span }

func (s spanOrZero) String() string { return decimal(float64(*s.value) / float64(s.unit)) }

func (s spanOrZero) Set(text string) error {
	if n, err := number(text); err == nil && n == 0 {
		*s.value = 0
		return nil
	}
	return s.span.Set(text)
}

func decimal(n float64) string { return strconv.FormatFloat(n, 'f', -1, 64) }

type flag struct{ value *bool }

func (f flag) String() string { return strconv.FormatBool(*f.value) }

func (f flag) Set(text string) error {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		*f.value = true
	case "false", "no", "off":
		*f.value = false
	default:
		return errors.New("must be true or false")
	}
	return nil
}

type mode struct{ value *Mode }

func (m mode) String() string { return string(*m.value) }

func (m mode) Set(text string) error {
	switch Mode(strings.ToLower(text)) {
	case Ladder, "lesenka":
		*m.value = Ladder
	case Even, "ravnomerno":
		*m.value = Even
	default:
		return errors.New("must be ladder or even")
	}
	return nil
}

type zone struct{ value **time.Location }

func (z zone) String() string {
	if *z.value == time.Local { // Its own name depends on $TZ.
		return "Local"
	}
	return (*z.value).String()
}

func (z zone) Set(text string) error {
	location, err := loadZone(text)
	if err != nil {
		return errors.New("must be an IANA time zone, such as Europe/Berlin or UTC")
	}
	*z.value = location
	return nil
}

type kinds struct{ value *[]string }

func (k kinds) String() string { return "[" + strings.Join(*k.value, ", ") + "]" }

func (k kinds) Set(text string) error {
	var list []string
	for kind := range strings.SplitSeq(strings.ToLower(text), ",") {
		kind = strings.TrimSpace(kind)
		if word, _ := regexp.MatchString(`^[\pL\d@][\pL\d@/:._-]*$`, kind); !word {
			return errors.New("must be a list of source kinds, such as [user, a2a]")
		}
		if slices.Contains([]string{kindPlugin, kindSchedule, KindGoal}, kind) {
			return fmt.Errorf("must not hold %s: the agent causes those messages itself, so its streak would never fill", kind)
		}
		list = append(list, kind)
	}
	*k.value = list
	return nil
}
