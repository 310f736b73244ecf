package envfile_test

import (
	"errors"
	"flag"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/subgate/subgate/internal/ops/envfile"
)

func TestParse(t *testing.T) {
	for text, want := range map[string][]string{
		"":                                nil,
		"# A=1\n ; B=2\n\n":               nil,
		"A=1\nA=2":                        {"A=1", "A=2"},
		"\ufeff A = 1 \r\n\r\nB=\r\n":     {"A=1", "B="},
		"\xff\xfeA\x00=\x001\x00\n\x00":   {"A=1"},
		`A={"b":"c d"} # e`:               {`A={"b":"c d"} # e`},
		"A='b\nC=\\d'\nE=f":               {"A=b\nC=\\d", "E=f"},
		`A="b \"c\" \d \\ \$"`:            {`A=b "c" \d \ $`},
		"A=b\\\nc\\\\d $HOME":             {`A=bc\d $HOME`},
		"A='b' \"c\"d\n# it's\nB=isn't\n": {"A=bcd", "B=isn't"},
	} {
		file, err := envfile.Parse([]byte(text))
		if err != nil {
			t.Errorf("%q: %v", text, err)
		} else if diff := cmp.Diff(want, file.Environ()); diff != "" {
			t.Errorf("%q (-want +got):\n%s", text, diff)
		}
	}
}

func TestParseNamesWhatSystemdWouldLose(t *testing.T) {
	for text, want := range map[string]string{
		"A=1\nexport B=secret":        `line 2: systemd skips a line that starts with "export"`,
		"A='1\n2'\n\nB: secret":       "line 4: it is not NAME=value",
		"A={\n  \"b\": \"secret\"\n}": "line 2: it is not NAME=value; a value of several lines needs single quotes",
		"#\r\nA='secret\r\nB=1":       "line 2: the quote in A is never closed",
	} {
		_, err := envfile.Parse([]byte(text))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestSetTouchesOneAssignment(t *testing.T) {
	file, err := envfile.Parse([]byte("\ufeff# A=0\r\nA=1\r\n  a = '2\r\n'\r\nB = \"same\""))
	if err != nil || !file.Marked {
		t.Fatalf("marked is %t, and the error %v", file.Marked, err)
	}
	file.Set("A", "3")
	file.Set("B", "same")
	file.Set("C", "two words")
	if got, want := file.String(), "# A=0\nA=1\n  A=3\nB = \"same\"\nC=\"two words\"\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAValueStaysText(t *testing.T) {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true")); err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, func(t *rapid.T) {
		value := rapid.StringOf(rapid.SampledFrom([]rune("aя=#;'\"\\`$ \t\n"))).Draw(t, "value")
		var file envfile.File
		file.Set("A", value)
		file.Set("B", "1")
		again, err := envfile.Parse([]byte(file.String()))
		if err != nil || !slices.Equal(again.Environ(), []string{"A=" + value, "B=1"}) {
			t.Fatalf("%q reads as %q, %v", file.String(), again.Environ(), err)
		}
	})
}
