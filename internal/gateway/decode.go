package gateway

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/fileio"
	"github.com/subgate/subgate/internal/gateway/inflight"
	"github.com/subgate/subgate/internal/jsonx"
)

var errBodyTooLarge = tooLarge("the body", fmt.Sprintf("%d MiB", agentstream.MaxBodyBytes>>20))

// decodeRequest parses a request body. It stops reading as soon as the body exceeds a limit.
func decodeRequest(body io.Reader) (*request, error) {
	var conversation conversationReader
	limits := json.JoinUnmarshalers(json.UnmarshalFromFunc(conversation.message), json.UnmarshalFromFunc(conversation.block), limitTools())
	var decoded *request
	err := json.UnmarshalRead(fileio.NewTextReader(body), &decoded, jsonx.Options, json.WithUnmarshalers(limits))
	if err != nil {
		return nil, explain(err)
	}
	if decoded == nil {
		return nil, badRequest("the body must be a JSON object with messages, not null")
	}
	decoded.warnings = conversation.warnings()
	return decoded, nil
}

// limitTools enforces the limit on the number of tools, and leaves their decoding to the default unmarshaler.
func limitTools() *json.Unmarshalers {
	count := 0
	return json.UnmarshalFromFunc(func(*jsontext.Decoder, *agentstream.Tool) error {
		if count++; count > agentstream.MaxTools {
			return tooLarge("bridge.tools", fmt.Sprintf("%d tools", agentstream.MaxTools))
		}
		return errors.ErrUnsupported
	})
}

// explain converts a decoding error to a refusal. It never quotes the body, which contains a ticket.
func explain(err error) error {
	if refusal, ok := errors.AsType[*agentstream.Refusal](err); ok {
		return refusal
	}
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return errBodyTooLarge
	}
	if errors.Is(err, inflight.ErrFull) {
		return refuse(http.StatusTooManyRequests, agentstream.RefusedBusy, "%v", inflight.ErrFull)
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return refuse(http.StatusBadRequest, agentstream.RefusedBadJSON, "the body is not JSON: %v, at byte %d", syntax.Err, syntax.ByteOffset)
	}
	if semantic, ok := errors.AsType[*json.SemanticError](err); ok && semantic.GoType != nil {
		return badRequest("%.200s must be %s", fieldName(semantic.JSONPointer), describe(semantic.GoType))
	}
	return refuse(http.StatusBadRequest, agentstream.RefusedBadJSON, "the body could not be read: %v", err)
}

// fieldName formats a JSON pointer such as /messages/0/role as messages[0].role.
func fieldName(pointer jsontext.Pointer) string {
	if pointer == "" {
		return "the body"
	}
	var name strings.Builder
	for token := range pointer.Tokens() {
		if _, err := strconv.Atoi(token); err == nil {
			name.WriteString("[" + token + "]")
		} else {
			name.WriteString("." + token)
		}
	}
	return strings.TrimPrefix(name.String(), ".")
}

func describe(goType reflect.Type) string {
	switch kind := goType.Kind(); {
	case goType == reflect.TypeFor[[]agentstream.Block]():
		return "a string or a list of blocks"
	case kind == reflect.String:
		return "a string"
	case kind == reflect.Bool:
		return "true or false"
	case kind == reflect.Int:
		return "a whole number"
	case kind == reflect.Slice:
		return "a list"
	default:
		return "a JSON object"
	}
}

func badRequest(format string, args ...any) error {
	return refuse(http.StatusBadRequest, agentstream.RefusedBadRequest, format, args...)
}

func tooLarge(field, limit string) error {
	return refuse(http.StatusRequestEntityTooLarge, agentstream.RefusedTooLarge, "%s is over the limit of %s", field, limit)
}
