package hosttools

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/subgate/subgate/internal/jsonx"
)

// These limit the cost of validating one call. A step is one subschema applied to one value. A recursive schema can need
// exponentially many steps, while a reasonable one needs a few for each token of the arguments.
const (
	baseSteps     = 50_000
	stepsPerToken = 20
)

// checkTimeout ends a validation whose steps are few but slow. It is a variable so that a test can count the steps alone.
var checkTimeout = 5 * time.Second

var errTooCostly = errors.New("it takes too many steps or too long")

// checkArguments validates args against a schema. It also fails if that can't be done within the limits.
func checkArguments(ctx context.Context, rawSchema, args jsontext.Value) error {
	shape := jsonx.Measure(args)
	if err := checkShape(shape); err != nil {
		return fmt.Errorf("the arguments %w", err)
	}
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(args))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, checkTimeout, errTooCostly)
	defer cancel()
	work := &allowance{ctx: ctx, steps: baseSteps + stepsPerToken*shape.Tokens}
	schema, negated, err := work.compile(rawSchema)
	if err != nil {
		return err
	}

	// Under "not", the validator stops at the first error and records no reasons, which saves most of its work.
	matches := negated.Validate(value) != nil
	switch {
	case work.err != nil:
		return fmt.Errorf("the arguments can't be checked against the tool's schema: %w", work.err)
	case matches:
		return nil
	}
	work.steps = baseSteps/10 + 2*shape.Tokens // Each step now records a reason of about a kilobyte.
	if err = schema.Validate(value); err == nil || work.err != nil {
		return errors.New("the arguments don't match the tool's schema")
	}
	return fmt.Errorf("the arguments don't match the tool's schema: %s", reasons(err))
}

func checkShape(shape jsonx.Shape) error {
	switch {
	case shape.Depth > jsonx.MaxDepth:
		return fmt.Errorf("may be nested at most %d deep, not %d", jsonx.MaxDepth, shape.Depth)
	case shape.HugeNumber:
		return errors.New("may hold no number of over 400 digits, or with an exponent of over 999")
	default:
		return nil
	}
}

// allowance is the work that a validation may still do. The validator can't be cancelled, so once the
// allowance is spent, every subschema fails at once and the result is discarded.
type allowance struct {
	ctx   context.Context
	steps int
	err   error
}

func (a *allowance) spend() error {
	if a.steps--; a.err == nil && a.steps < 0 {
		a.err = errTooCostly
	}
	if a.err == nil {
		a.err = context.Cause(a.ctx)
	}
	return a.err
}

// compile returns a schema and its negation. Each step of validating against either is charged to the allowance.
func (a *allowance) compile(raw jsontext.Value) (schema, negated *jsonschema.Schema, err error) {
	const negatedURL = "tool:///negated"
	_, document, err := parseSchema(raw)
	if err != nil {
		return nil, nil, err
	}
	compiler := newCompiler(a)

	// Registering a vocabulary is the only way to visit every subschema, however it is referenced.
	var subschemas []*jsonschema.Schema
	compiler.AssertVocabs()
	compiler.RegisterVocabulary(&jsonschema.Vocabulary{
		URL: "tool:///allowance",
		Compile: func(at *jsonschema.CompilerContext, _ map[string]any) (jsonschema.SchemaExt, error) {
			subschemas = append(subschemas, at.Enqueue(nil))
			return nil, nil
		},
	})
	if schema, err = compileDocument(compiler, schemaURL, document); err != nil {
		return nil, nil, err
	}
	if negated, err = compileDocument(compiler, negatedURL, map[string]any{"not": map[string]any{"$ref": schemaURL}}); err != nil {
		return nil, nil, err
	}
	// A format check is the only callback that the validator makes before it descends into a subschema.
	for _, subschema := range subschemas {
		own := subschema.Format
		metered := jsonschema.Format{Validate: func(value any) error {
			if err := a.spend(); err != nil || own == nil {
				return err
			}
			return own.Validate(value)
		}}
		if own != nil {
			metered.Name = own.Name
		}
		subschema.Format = &metered
	}
	return schema, negated, nil
}
