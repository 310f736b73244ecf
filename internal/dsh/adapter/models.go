package adapter

import (
	"context"
	"slices"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/rpc"
)

// modelsTimeout keeps a stuck gateway from stalling DSH's picker.
const modelsTimeout = 2 * time.Second

type modelList struct {
	Models        []listedModel `json:"models"`
	ContextWindow int           `json:"contextWindow"`
	Efforts       []string      `json:"efforts" ts:"dsh-llm.ReasoningEffortId[]"`
}

type listedModel struct {
	ID          string `json:"id"`
	Name        string `json:"name"`
	Description string `json:"description,omitzero"`
}

// models lists the profile's models or, if it names none, the engine's own.
func (a *Adapter) models(ctx context.Context, _ rpc.None) (modelList, error) {
	list := modelList{ContextWindow: a.host.Config.ContextWindow, Efforts: agentstream.Efforts()}
	known := a.knownModels(ctx)
	for _, id := range a.host.Config.Models {
		listed := listedModel{ID: id, Name: id}
		if i := slices.IndexFunc(known, func(m agentstream.Model) bool { return m.ID == id || m.Resolved == id }); i >= 0 {
			listed.Name, listed.Description = known[i].Name, known[i].Description
		}
		list.Models = append(list.Models, listed)
	}
	if len(list.Models) == 0 {
		for _, m := range known {
			list.Models = append(list.Models, listedModel{m.ID, m.Name, m.Description})
		}
	}
	return list, nil
}

// knownModels returns the engine's list. While the gateway has none to give, it returns the last
// that it gave, or else the engine's short names, each of which means the newest of its family.
func (a *Adapter) knownModels(ctx context.Context) []agentstream.Model {
	ctx, cancel := context.WithTimeout(ctx, modelsTimeout)
	defer cancel()
	if client, err := a.gateways.Client(false); err == nil {
		if models, _ := client.Models(ctx); len(models) > 0 {
			a.engineModels.Store(&models)
		}
	}
	if models := a.engineModels.Load(); models != nil {
		return *models
	}
	return []agentstream.Model{{ID: "opus", Name: "Opus"}, {ID: "sonnet", Name: "Sonnet"}, {ID: "haiku", Name: "Haiku"}, {ID: "fable", Name: "Fable"}}
}
