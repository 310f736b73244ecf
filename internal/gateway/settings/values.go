package settings

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/subgate/subgate/internal/gateway/credential"
	"github.com/subgate/subgate/internal/peer"
)

func between(least, most int) func(string) (int, error) {
	return func(text string) (int, error) {
		n, err := strconv.Atoi(text)
		if err != nil || n < least || n > most {
			return 0, fmt.Errorf("must be a whole number from %d to %d, not %q", least, most, text)
		}
		return n, nil
	}
}

func parseDuration(text string) (time.Duration, error) {
	duration, err := time.ParseDuration(strings.ToLower(text))
	if err != nil || duration < 0 {
		return 0, fmt.Errorf("must be a time with its unit, such as 90s or 15m, not %q", text)
	}
	return duration, nil
}

func parseAuth(text string) (credential.Kind, error) {
	switch kind := credential.Kind(strings.ToLower(text)); kind {
	case credential.Token, credential.Login, credential.APIKey:
		return kind, nil
	default:
		// The value isn't quoted, in case it is the token itself.
		return "", errors.New("must be token, login or api-key")
	}
}

func parseUsers(text string) ([]peer.User, error) {
	var users []peer.User
	for name := range strings.FieldsSeq(strings.ReplaceAll(text, ",", " ")) {
		user, err := peer.ParseUser(name)
		if err != nil {
			return nil, err
		}
		users = append(users, user)
	}
	return users, nil
}

func parsePercent(text string) (int, error) {
	return between(0, 100)(strings.TrimSuffix(text, "%"))
}

func parseDollars(text string) (float64, error) {
	dollars, err := strconv.ParseFloat(strings.TrimPrefix(text, "$"), 64)
	if err != nil || dollars < 0 || math.IsNaN(dollars) || math.IsInf(dollars, 0) {
		return 0, fmt.Errorf("must be a number of dollars, such as 20 or 2.50, or 0 for no limit, not %q", text)
	}
	return dollars, nil
}

func parseOptionalDollars(text string) (*float64, error) {
	dollars, err := parseDollars(text)
	return &dollars, err
}

func oneOf[T ~string](values ...T) func(string) (T, error) {
	return func(text string) (T, error) {
		if value := T(strings.ToLower(text)); slices.Contains(values, value) {
			return value, nil
		}
		return "", fmt.Errorf("must be one of %v, not %q", values, text)
	}
}
