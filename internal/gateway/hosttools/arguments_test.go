package hosttools

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/subgate/subgate/agentstream"
)

// expressionSchema is a union of four operators, each of which takes an expression. ref is the keyword that recurses.
func expressionSchema(ref string) string {
	var branches []string
	for _, op := range []string{"and", "or", "xor", "not"} {
		branches = append(branches, fmt.Sprintf(`{"type":"object","required":["op"],"properties":{"op":{"const":%q},"of":{%s}}}`, op, ref))
	}
	return `{"properties":{"e":{` + ref + `}},"$defs":{"e":{"$dynamicAnchor":"e","anyOf":[` + strings.Join(branches, ",") + `,{"type":"integer"}]}}}`
}

func expression(depth int, leaf string) string {
	return `{"e":` + strings.Repeat(`{"op":"not","of":`, depth) + leaf + strings.Repeat("}", depth+1)
}

const (
	byRef        = `"$ref":"#/$defs/e"`
	byDynamicRef = `"$dynamicRef":"#e"`
	backtracking = `{"additionalProperties":{"pattern":"^(\\w+\\s?)*$"}}`
)

func TestCheckingArguments(t *testing.T) {
	defer func(pattern, check time.Duration) { patternTimeout, checkTimeout = pattern, check }(patternTimeout, checkTimeout)
	patternTimeout, checkTimeout = 50*time.Millisecond, time.Hour
	hard := `"` + strings.Repeat("a", 60) + `!"`
	for name, c := range map[string]struct{ schema, args, want string }{
		"a match":                   {`{"properties":{"n":{"type":"integer"}}}`, `{"n":1}`, ""},
		"a mismatch, with a reason": {`{"properties":{"n":{"type":"integer"}}}`, `{"n":"a"}`, "at '/n': got string, want integer"},
		"a format of an old draft":  {`{"$schema":"http://json-schema.org/draft-07/schema#","properties":{"d":{"format":"date"}}}`, `{"d":"x"}`, "is not valid date"},
		"many plain values":         {`{"properties":{"a":{"items":{"type":"integer"}}}}`, `{"a":[` + strings.Repeat("1,", 100_000) + `1]}`, ""},
		"a recursive match":         {expressionSchema(byRef), expression(5, "1"), ""},
		"a recursive mismatch":      {expressionSchema(byRef), expression(5, `"x"`), "don't match"},
		"recursion without end":     {expressionSchema(byRef), expression(60, "1"), "can't be checked"},
		"dynamic recursion":         {expressionSchema(byDynamicRef), expression(60, "1"), "can't be checked"},
		"a pattern that backtracks": {backtracking, fmt.Sprintf(`{"a":%s,"b":%[1]s,"c":%[1]s}`, hard), "can't be checked"},
		"the same under not":        {`{"not":` + backtracking + `}`, `{"a":` + hard + `}`, "can't be checked"},
		"deep arguments":            {`{}`, expression(200, "1"), "nested at most 100 deep"},
		"a number without end":      {`{"properties":{"n":{"minimum":1}}}`, `{"n":1e999999999}`, "exponent"},
	} {
		err := checkArguments(t.Context(), jsontext.Value(c.schema), jsontext.Value(c.args))
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestACheckEndsWithItsRun(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := checkArguments(ctx, jsontext.Value(expressionSchema(byRef)), jsontext.Value(expression(3, "1"))); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestSchemasPastALimitAreRefused(t *testing.T) {
	wide := func(values int) agentstream.Tool {
		return agentstream.Tool{Name: "t", InputSchema: jsontext.Value(`{"enum":[` + strings.Repeat("1,", values) + `1]}`)}
	}
	many := make([]agentstream.Tool, 30)
	for i := range many {
		many[i] = wide(15_000)
	}
	for want, tools := range map[string][]agentstream.Tool{
		"tools[0].inputSchema exceeds the limit":  {wide(maxSchemaTokens)},
		"tools[13].inputSchema exceeds the limit": many,
		"tools[0].inputSchema may hold no number": {{Name: "t", InputSchema: jsontext.Value(`{"multipleOf":1e-999999}`)}},
	} {
		if _, err := NewCatalog("", tools); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// FuzzSchemaCheck checks that the bounded check agrees with the plain one, or says that it can't tell.
func FuzzSchemaCheck(f *testing.F) {
	f.Add(expressionSchema(byRef), expression(3, "1"))
	f.Add(expressionSchema(byDynamicRef), expression(2, "null"))
	f.Add(backtracking, `{"a":"b c"}`)
	f.Add(`{"$ref":"#"}`, `{}`)
	f.Add(`{"$id":"x:/a","properties":{"a":{"multipleOf":0.1}},"unevaluatedProperties":false}`, `{"a":0.3,"b":1}`)
	f.Add(`{"$schema":"http://json-schema.org/draft-04/schema#","propertyNames":{"pattern":"^a"},"if":true}`, `{"b":[]}`)
	f.Fuzz(func(t *testing.T, schema, args string) {
		if !jsontext.Value(schema).IsValid() || !jsontext.Value(args).IsValid() {
			return
		}
		catalog, err := NewCatalog("", []agentstream.Tool{{Name: "t", InputSchema: jsontext.Value(schema)}})
		if err != nil {
			return
		}
		if usable, _ := catalog.Usable(t.Context()); len(usable) == 0 {
			return
		}
		_, got := catalog.Prepare(t.Context(), "t", "id", jsontext.Value(args))
		if got != nil && !strings.Contains(got.Error(), "don't match") {
			return
		}
		work := &allowance{ctx: t.Context(), steps: 10 * baseSteps}
		plain, _, err := work.compile(jsontext.Value(schema))
		if err != nil {
			t.Fatalf("a usable schema doesn't compile: %v", err)
		}
		if want := plain.Validate(mustParse(t, args)); work.err == nil && (want == nil) != (got == nil) {
			t.Errorf("the check says %v, and the validator alone %v", got, want)
		}
	})
}

func mustParse(t *testing.T, text string) any {
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	return value
}

func BenchmarkCheckArguments(b *testing.B) {
	for name, c := range map[string][2]string{
		"plain":                {`{"properties":{"command":{"type":"string"}},"required":["command"]}`, `{"command":"ls"}`},
		"recursive, 8 deep":    {expressionSchema(byRef), expression(8, "1")},
		"the same, mismatched": {expressionSchema(byRef), expression(8, `"x"`)},
		"the widest schema":    {`{"anyOf":[` + strings.Repeat("true,", maxSchemaTokens-10) + `true]}`, `{}`},
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				_ = checkArguments(b.Context(), jsontext.Value(c[0]), jsontext.Value(c[1]))
			}
		})
	}
}
