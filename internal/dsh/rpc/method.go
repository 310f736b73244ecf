package rpc

import (
	"context"
	"reflect"
	"slices"
	"sync"
)

// Side is the end of the connection that receives a method.
type Side string

// The two ends.
const (
	Bridge Side = "Bridge"
	Plugin Side = "Plugin"
)

// Declaration is one method of the contract between the plugin and the bridge process.
// Package contract turns the declarations into the plugin's types.
type Declaration struct {
	// Name is "area/method".
	Name string
	// Receiver is the side that answers or listens.
	Receiver Side
	// Result is nil for a notification, and Part is nil unless the method is a [Stream].
	Params, Result, Part reflect.Type
}

var declared struct {
	sync.Mutex // guards all
	all        []Declaration
}

func declare(declaration Declaration) {
	declared.Lock()
	defer declared.Unlock()
	declared.all = append(declared.all, declaration)
}

// Declared returns the methods of every package that is linked in.
func Declared() []Declaration {
	declared.Lock()
	defer declared.Unlock()
	return slices.Clone(declared.all)
}

// None stands for the parameters or the result of a method that has none.
type None = struct{}

// Method is a call that takes a P and gives an R.
type Method[P, R any] struct{ name string }

// NewMethod declares a call. Like every declaration, it belongs in a package's variable.
func NewMethod[P, R any](receiver Side, name string) Method[P, R] {
	declare(Declaration{Name: name, Receiver: receiver, Params: reflect.TypeFor[P](), Result: reflect.TypeFor[R]()})
	return Method[P, R]{name}
}

// Handle answers the method's calls, as [Handle] does.
func (m Method[P, R]) Handle(c *Conn, handle func(context.Context, P) (R, error)) {
	Handle(c, m.name, handle)
}

// Call calls the method at the other end and waits for its result.
func (m Method[P, R]) Call(ctx context.Context, c *Conn, params P) (R, error) {
	return Call[R](ctx, c, m.name, params)
}

// Stream is a call of the bridge process that sends parts of its answer ahead of the result.
type Stream[P, Part, R any] struct{ Method[P, R] }

// NewStream declares a call with parts.
func NewStream[P, Part, R any](name string) Stream[P, Part, R] {
	declare(Declaration{Name: name, Receiver: Bridge, Params: reflect.TypeFor[P](), Result: reflect.TypeFor[R](), Part: reflect.TypeFor[Part]()})
	return Stream[P, Part, R]{Method[P, R]{name}}
}

// Progress sends a part to the caller of the handler that was given ctx.
func (Stream[P, Part, R]) Progress(ctx context.Context, c *Conn, part Part) error {
	return c.Progress(ctx, part)
}

// Notification is a message that carries a P and gets no answer.
type Notification[P any] struct{ name string }

// NewNotification declares a notification.
func NewNotification[P any](receiver Side, name string) Notification[P] {
	declare(Declaration{Name: name, Receiver: receiver, Params: reflect.TypeFor[P]()})
	return Notification[P]{name}
}

// Listen receives the notification, as [Listen] does.
func (n Notification[P]) Listen(c *Conn, listen func(P)) { Listen(c, n.name, listen) }

// Send sends the notification to the other end.
func (n Notification[P]) Send(c *Conn, params P) error { return c.Notify(n.name, params) }
