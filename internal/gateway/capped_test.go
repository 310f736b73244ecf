//go:build !race

// The race detector takes more memory than the cap allows, so `make soak` runs this file.

package gateway_test

import (
	"encoding/base64"
	"fmt"
	"image"
	"image/png"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

// It is not parallel, since the gateway inherits its cap from this process.
func TestSoakOfLargeBodiesUnderACapOnMemory(t *testing.T) {
	g := testbed.Prepare(t, trial.Options{})
	var uncapped unix.Rlimit
	must(t, unix.Getrlimit(unix.RLIMIT_DATA, &uncapped))
	must(t, unix.Setrlimit(unix.RLIMIT_DATA, &unix.Rlimit{Cur: 1.5e9, Max: uncapped.Max}))
	err := g.Start(t.Context())
	must(t, unix.Setrlimit(unix.RLIMIT_DATA, &uncapped))
	must(t, err)

	noise := image.NewNRGBA(image.Rect(0, 0, 1000, 1000))
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise.Pix)
	photo := imageBlock(t, noise)
	for _, c := range []struct{ name, blocks, ending string }{
		{"63 MiB of text", `{"type":"text","text":"` + strings.Repeat("x", 63<<20) + `"},`, `"code":"context_overflow"`},
		{"63 MiB of images", strings.Repeat(photo, 63<<20/len(photo)), `"type":"done"`},
		{"the most pixels", imageBlock(t, image.NewNRGBA(image.Rect(0, 0, 8000, 8000))), `"type":"done"`},
	} {
		body := `{"builtinTools":false,"messages":[{"role":"user","content":[` + c.blocks +
			`{"type":"text","text":"Look."}]},{"role":"assistant","content":"I see."},{"role":"user","content":"And?"}]}`
		var posts sync.WaitGroup
		for range 10 {
			posts.Go(func() {
				if code, answer := post(t, g, body); code != http.StatusTooManyRequests {
					contains(t, c.name, answer, c.ending)
				}
			})
		}
		posts.Wait()
		testbed.Equal(t, "the answer after "+c.name, ask(t, g, toolless(user("hi"))).Text(), "re: hi")
	}
}

// imageBlock returns a picture as a block in JSON, with a comma after it.
func imageBlock(t *testing.T, picture image.Image) string {
	t.Helper()
	var data strings.Builder
	must(t, png.Encode(&data, picture))
	return fmt.Sprintf(`{"type":"image","source":{"type":"base64","media_type":"image/png","data":%q}},`, base64.StdEncoding.EncodeToString([]byte(data.String())))
}
