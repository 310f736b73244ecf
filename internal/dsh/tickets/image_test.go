package tickets_test

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/subgate/subgate/internal/dsh/tickets"
)

func TestImageLoad(t *testing.T) {
	type (
		ref    = tickets.ImageRef
		stored = tickets.StoredImage
	)
	for _, test := range []struct {
		name  string
		ref   func(*ref)
		store func(*stored) error
		want  string
	}{
		{name: "as referenced"},
		{name: "at the limits", ref: func(r *ref) { r.Width, r.Height, r.Bytes = 8000, 8000, 7_500_000 }},
		{name: "SVG", ref: func(r *ref) { r.MediaType = "image/svg+xml" }, want: "not PNG, JPEG, WebP or GIF"},
		{name: "too tall", ref: func(r *ref) { r.Height = 8001 }, want: "a side must be from 1 to 8000"},
		{name: "too heavy", ref: func(r *ref) { r.Bytes = 7_500_001 }, want: "from 1 to 7500000"},
		{name: "missing", store: func(*stored) error { return errors.New("gone") }, want: "can't read it: gone"},
		{name: "another id", store: func(s *stored) error { s.Ref.ID = "sha256:b"; return nil }, want: "doesn't match"},
		{name: "another type", store: func(s *stored) error { s.Ref.MediaType = "image/gif"; return nil }, want: "doesn't match"},
		{name: "another size", store: func(s *stored) error { s.Ref.Width++; return nil }, want: "doesn't match"},
		{name: "another length", store: func(s *stored) error { s.Data = s.Data[4:]; return nil }, want: "doesn't match"},
	} {
		wanted := ref{ID: "sha256:a", MediaType: "image/png", Bytes: 100, Width: 4, Height: 3}
		if test.ref != nil {
			test.ref(&wanted)
		}
		bytes := base64.StdEncoding.EncodeToString(make([]byte, wanted.Bytes))
		got, err := wanted.Load(func(r ref) (image stored, err error) {
			image = stored{Ref: r, Data: bytes}
			if test.store != nil {
				err = test.store(&image)
			}
			return image, err
		})
		if test.want == "" && got != bytes || test.want != "" && !strings.Contains(fmt.Sprint(err), test.want) {
			t.Errorf("%s: got %d characters and the error %v, want the error %q", test.name, len(got), err, test.want)
		}
	}
}
