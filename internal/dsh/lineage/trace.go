package lineage

import (
	"context"
	"slices"
)

// Store is where DSH keeps its sessions.
type Store interface {
	// List returns the id of every session.
	List(ctx context.Context) ([]string, error)
	// Read returns nil for a session that was deleted or can't be read.
	Read(ctx context.Context, id string) (*Origin, error)
}

// Trace returns the sessions from which a session was forked or delegated, nearest first. The result isWhole is false if an older
// ancestor was deleted before it could be recorded.
func (r *Record) Trace(ctx context.Context, store Store, session Origin) (ancestors []string, isWhole bool, err error) {
	r.Add(session)
	t := &trace{record: r, store: store, found: []string{session.ID}, isWhole: true}
	err = t.follow(ctx, session)
	return t.found[1:], t.isWhole, err
}

type trace struct {
	record  *Record
	store   Store
	found   []string
	isWhole bool
	// opened has the sessions that each message opened. It is nil until every session of the store has been recorded.
	opened map[string][]string
}

func (t *trace) follow(ctx context.Context, session Origin) error {
	if session.Parent != "" {
		if exists, err := t.visit(ctx, session.Parent); exists || err != nil {
			return err
		}
	}
	if len(session.Inherited) == 0 {
		t.isWhole = t.isWhole && session.Parent == ""
		return nil
	}
	if err := t.scan(ctx); err != nil {
		return err
	}
	for _, message := range slices.Backward(session.Inherited) {
		for _, id := range t.opened[message] {
			if _, err := t.visit(ctx, id); err != nil {
				return err
			}
		}
	}
	// If the parent had been a fork itself, its own first message would follow the first inherited one.
	parentIsFirst := session.Parent != "" && len(session.Inherited) == 1
	t.isWhole = t.isWhole && (parentIsFirst || len(t.opened[session.Inherited[0]]) > 0)
	return nil
}

// visit adds an ancestor, and follows it if it exists or was recorded.
func (t *trace) visit(ctx context.Context, id string) (exists bool, err error) {
	if slices.Contains(t.found, id) {
		return true, nil
	}
	t.found = append(t.found, id)
	if _, isKnown := t.record.session(id); !isKnown {
		if err := t.read(ctx, id); err != nil {
			return false, err
		}
	}
	session, exists := t.record.session(id)
	if !exists {
		return false, nil
	}
	return true, t.follow(ctx, session)
}

// scan records the sessions that predate the record, and loads those that another process has recorded.
func (t *trace) scan(ctx context.Context) error {
	if t.opened != nil {
		return nil
	}
	if err := t.record.load(); err != nil {
		return err
	}
	ids, err := t.store.List(ctx)
	for _, id := range ids {
		if known, _ := t.record.session(id); known.Opening == "" && err == nil {
			err = t.read(ctx, id)
		}
	}
	t.opened = t.record.byOpening()
	return err
}

func (t *trace) read(ctx context.Context, id string) error {
	session, err := t.store.Read(ctx, id)
	if session != nil {
		t.record.Add(*session)
	}
	return err
}
