package agentstream

import "github.com/go-json-experiment/json/jsontext"

// TicketHeader carries [Bridge.Ticket] on each [Invocation].
const TicketHeader = "X-Bridge-Ticket"

// ImageProtocol is the version of image results that the gateway understands.
const ImageProtocol = 1

// Bridge offers the host's tools to the model, which sees them as mcp__<Name>__<tool>.
type Bridge struct {
	// URL is the loopback address to which the gateway posts each [Invocation].
	URL    string `json:"url"`
	Ticket string `json:"ticket"`
	// Name defaults to "dsh".
	Name  string `json:"name,omitzero"`
	Tools []Tool `json:"tools"`
	// Parallel asks for the calls of one model message together, and not one after the other. See [ToolCall.More].
	Parallel bool `json:"parallel,omitzero"`
}

// Tool is one of the host's tools. Its description and schema reach the model unchanged.
type Tool struct {
	Name        string         `json:"name"`
	Description string         `json:"description,omitzero"`
	InputSchema jsontext.Value `json:"inputSchema,omitzero"`
}

// Invocation is what the gateway posts to the host when the model calls one of its tools.
// The call's [ToolCall] event is written first.
type Invocation struct {
	Tool          string         `json:"tool"`
	Args          jsontext.Value `json:"args,omitzero"`
	CallID        string         `json:"callId,omitzero"`
	ImageProtocol int            `json:"imageProtocol,omitzero"`
}

// Reply is the host's answer to an [Invocation].
type Reply struct {
	OK bool `json:"ok"`
	// Value reaches the model as JSON text, unless MCPContent is set.
	Value      jsontext.Value `json:"value,omitzero"`
	MCPContent []MCPBlock     `json:"mcpContent,omitzero"`
	// MCPImageVersion 1 says that MCPContent may open with a marker block, which is dropped.
	MCPImageVersion int `json:"mcpImageVersion,omitzero"`
	// Error is the reason for a reply that is not OK.
	Error string `json:"error,omitzero"`
	// Messages are user messages that arrived during the call.
	// The model gets them as the user's words, not as the tool's.
	Messages []Message `json:"messages,omitzero"`
}

// The types of block that only MCP content has.
const (
	BlockResource     BlockType = "resource"
	BlockResourceLink BlockType = "resource_link"
)

// MCPBlock is a part of a tool's result. The model gets text, images, links, and resources that
// are text or images. For anything else, such as audio, it gets a note.
type MCPBlock struct {
	Type BlockType `json:"type"`
	Text string    `json:"text,omitzero"`
	// Data is an image in base64.
	Data     string `json:"data,omitzero"`
	MimeType string `json:"mimeType,omitzero"`

	// An embedded resource.
	Resource *MCPResource `json:"resource,omitzero"`

	// A link to a resource.
	URI         string `json:"uri,omitzero"`
	Name        string `json:"name,omitzero"`
	Description string `json:"description,omitzero"`
}

// MCPResource is a file or the like in a tool's result.
type MCPResource struct {
	URI      string `json:"uri"`
	MimeType string `json:"mimeType,omitzero"`
	Text     string `json:"text,omitzero"`
	// Blob is in base64, and takes the place of Text.
	Blob string `json:"blob,omitzero"`
}
