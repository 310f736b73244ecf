package agentstream

import "time"

// Health is the body of GET /health.
type Health struct {
	OK    bool            `json:"ok"`
	Token CredentialState `json:"token"`
	// SDK is false if the engine can't start.
	SDK bool `json:"sdk"`
	// Problem says what else keeps the gateway from working.
	Problem string `json:"problem,omitzero"`
}

// CredentialState says whether the gateway has a credential that works.
type CredentialState string

// The states of a credential.
const (
	CredentialPresent  CredentialState = "present"
	CredentialMissing  CredentialState = "MISSING"
	CredentialRejected CredentialState = "REJECTED"
)

// Status is the body of GET /v1/status. It holds no prompt text, ticket or secret.
type Status struct {
	Health     Health           `json:"health"`
	Process    ProcessStatus    `json:"process"`
	Versions   Versions         `json:"versions"`
	Settings   []Setting        `json:"settings"`
	Credential CredentialStatus `json:"credential"`
	Runs       RunCounts        `json:"runs"`
	Engines    EngineCounts     `json:"engines"`
	// Tokens is the total since the gateway started.
	Tokens Usage `json:"tokens"`
	// CacheShare is the part of all input tokens that was read from the cache, from 0 to 1.
	CacheShare float64     `json:"cacheShare"`
	LastErrors []PastError `json:"lastErrors"`
	Spending
}

// ProcessStatus describes the live gateway process.
type ProcessStatus struct {
	PID        int       `json:"pid"`
	User       string    `json:"user"`
	UID        int       `json:"uid"`
	Groups     []string  `json:"groups"`
	GIDs       []int     `json:"gids"`
	StartedAt  time.Time `json:"startedAt"`
	Goroutines int       `json:"goroutines"`
	OpenFiles  int       `json:"openFiles"`
	RSSBytes   int       `json:"rssBytes"`
}

// Versions names the builds in use.
type Versions struct {
	Subgate string `json:"subgate"`
	// Engine is the pinned version until an engine has reported its own.
	Engine string `json:"engine"`
}

// Setting is one setting in force.
type Setting struct {
	Name  string `json:"name"`
	Value string `json:"value"`
	// Origin is [OriginConfigured] or [OriginDefault].
	Origin string `json:"origin"`
}

// The origins of a setting's value.
const (
	OriginConfigured = "configured"
	OriginDefault    = "default"
)

// FindSetting returns the setting of that name, or the zero value if there is none.
func FindSetting(settings []Setting, name string) Setting {
	for _, setting := range settings {
		if setting.Name == name {
			return setting
		}
	}
	return Setting{}
}

// CredentialStatus describes the credential without showing it.
type CredentialStatus struct {
	// Kind is "token", "login" or "api-key".
	Kind  string          `json:"kind"`
	State CredentialState `json:"state"`
	// Problem says what is wrong, if State is not [CredentialPresent].
	Problem string `json:"problem,omitzero"`
}

// RunCounts counts the runs since the gateway started.
type RunCounts struct {
	Active    int   `json:"active"`
	Done      int64 `json:"done"`
	Failed    int64 `json:"failed"`
	Cancelled int64 `json:"cancelled"`
	Held      int64 `json:"held"`
}

// EngineCounts counts the idle engines.
type EngineCounts struct {
	Spares int `json:"spares"`
	Live   int `json:"live"`
	// Parked counts the engines that wait in a folder for a conversation to resume.
	Parked int `json:"parked"`
	// KeepProblem says why conversations aren't being kept on disk, if they should be.
	KeepProblem string `json:"keepProblem,omitzero"`
	// Problem says why the engine can't start, if it can't.
	Problem string `json:"problem,omitzero"`
	// Starting means that the first engines are on their way, and it is too soon to tell.
	Starting bool `json:"starting,omitzero"`
}

// PastError is a run that failed.
type PastError struct {
	At      time.Time `json:"at"`
	Code    Code      `json:"code"`
	Message string    `json:"message"`
}
