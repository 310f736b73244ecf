package ostrov

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/internal/jsonx"
)

// maxSafeInteger is the largest integer that DSH reads from a profile without rounding.
const maxSafeInteger = 1<<53 - 1

type settings struct {
	enabled                                bool
	baseURL, keyFile, botID, requestKeyDir string
}

// parseSettings reads the value of ostrovApi. Each problem names its setting.
func parseSettings(config jsontext.Value) (s settings, unknown []string, problems []error) {
	var unread map[string]any
	if json.Unmarshal(config, &unread, jsonx.Options) != nil {
		return s, nil, []error{errors.New("ostrovApi must be a map of enabled, baseUrl, keyFile, botId and requestKeyDir")}
	}
	enabled, isBool := unread["enabled"].(bool)
	if !isBool && unread["enabled"] != nil {
		problems = append(problems, errors.New("ostrovApi.enabled must be true or false, with no quotes"))
	}
	delete(unread, "enabled")

	read := func(key string, parse func(any) (string, error)) string {
		given := unread[key]
		delete(unread, key)
		if !enabled {
			return ""
		}
		value, err := parse(given)
		if given == nil {
			err = errors.New("is required")
		}
		if err != nil {
			problems = append(problems, fmt.Errorf("ostrovApi.%s %w", key, err))
		}
		return value
	}
	s = settings{
		enabled:       enabled,
		baseURL:       read("baseUrl", parseBaseURL),
		keyFile:       read("keyFile", parseKeyFile),
		botID:         read("botId", parseBotID),
		requestKeyDir: read("requestKeyDir", parseRequestKeyDir),
	}
	return s, slices.Sorted(maps.Keys(unread)), problems
}

// parseBaseURL validates the service's address. Its errors don't quote the value, which may contain a password.
func parseBaseURL(given any) (string, error) {
	text, _ := given.(string)
	shape := regexp.MustCompile(`^http://([A-Za-z0-9.-]+|\[[A-Fa-f0-9.:]+\])(:[0-9]+)?/?$`)
	parsed, err := url.Parse(text)
	if err != nil || !shape.MatchString(text) {
		return "", errors.New("must be http://HOST or http://HOST:PORT, with no path, query or credentials")
	}
	if port, err := strconv.ParseUint(parsed.Port(), 10, 16); parsed.Port() != "" && (err != nil || port == 0) {
		return "", fmt.Errorf("must have a port from 1 to 65535, not %s", parsed.Port())
	}
	return strings.TrimSuffix(text, "/"), nil
}

func parseKeyFile(given any) (string, error) {
	path, _ := given.(string)
	if strings.TrimSpace(path) == "" {
		return "", errors.New("must be the path of a file")
	}
	return path, nil
}

func parseBotID(given any) (string, error) {
	id, _ := given.(string)
	if number, isNumber := given.(float64); isNumber {
		if number > maxSafeInteger {
			return "", errors.New("must be in quotes, since DSH rounds a number that large")
		}
		id = strconv.FormatFloat(number, 'f', -1, 64)
	}
	if !regexp.MustCompile(`^[1-9][0-9]{0,15}$`).MatchString(id) {
		// The error doesn't quote the value, because a bot's token starts with its id and is easily entered by mistake.
		return "", errors.New("must be 1 to 16 digits, with no leading zero")
	}
	return id, nil
}

func parseRequestKeyDir(given any) (string, error) {
	dir, _ := given.(string)
	if !filepath.IsAbs(dir) {
		return "", fmt.Errorf("must be an absolute path, not %v", given)
	}
	if err := likelyStore(dir).checkApart(); err != nil {
		return "", fmt.Errorf("is misplaced: %w", err)
	}
	return dir, nil
}
