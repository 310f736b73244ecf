package agentstream

import (
	"context"
	"net/http"
)

// Model is a model that the gateway's engine knows.
type Model struct {
	// ID is a value for [Request.Model]. A short one, such as "opus", follows the newest of its family.
	ID string `json:"id"`
	// Resolved is the vendor's full name for it.
	Resolved    string `json:"resolved,omitzero"`
	Name        string `json:"name"`
	Description string `json:"description,omitzero"`
	// Efforts holds the values of [Request.Effort] that it takes.
	Efforts []string `json:"efforts,omitzero"`
}

// ModelList is the body of GET /v1/models.
type ModelList struct {
	Models []Model `json:"models"`
}

// Models returns the engine's own list of current models. It is empty if no engine has started.
func (c *Client) Models(ctx context.Context) ([]Model, error) {
	list, err := call[ModelList](ctx, c, http.MethodGet, "/v1/models", nil)
	return list.Models, err
}
