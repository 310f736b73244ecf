package main

import (
	"bufio"
	_ "embed"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/bench/clock"
	"github.com/subgate/subgate/internal/loopback"
)

//go:embed clock/clock.mjs
var clockPlugin string

// clockedFolders have the code that decides by the time of day. The rest of the gateway only bounds waits.
var clockedFolders = []string{
	"internal/dsh", "internal/gateway/ledger", "internal/gateway/reserve", "internal/gateway/spending", "internal/gateway/transcripts",
}

var (
	useOfTime     = regexp.MustCompile(`\btime\.(Now|Since|Until|Sleep|After|AfterFunc|NewTimer|Timer)\b`)
	packageClause = regexp.MustCompile(`(?m)^package \w+$`)
)

// buildOnClock builds subgate from this checkout, with package clock in place of package time, and returns its path.
func buildOnClock(h *harness, output string) string {
	copies, overlay := h.TempDir(), map[string]string{}
	for _, folder := range clockedFolders {
		h.check(filepath.WalkDir(folder, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || filepath.Ext(path) != ".go" {
				return err
			}
			source, err := os.ReadFile(path)
			if err != nil || !useOfTime.Match(source) || !strings.Contains(string(source), `"time"`) {
				return err
			}
			source = useOfTime.ReplaceAll(source, []byte("benchclock.$1"))
			source = packageClause.ReplaceAll(source, []byte(`$0; import benchclock "github.com/subgate/subgate/bench/clock"`))
			overlay[path] = filepath.Join(copies, fmt.Sprint(len(overlay), ".go"))
			return os.WriteFile(overlay[path], append(source, "\nvar _, _ = time.Second, benchclock.Now\n"...), 0o600)
		}))
	}
	listing, err := json.Marshal(object{"Replace": overlay})
	h.check(err)
	h.check(os.WriteFile(filepath.Join(copies, "overlay.json"), listing, 0o600))
	if printed, err := exec.Command("go", "build", "-overlay", filepath.Join(copies, "overlay.json"), "-o", output, "./cmd/subgate").CombinedOutput(); err != nil {
		h.Fatalf("build subgate on the benchmark's clock: %v\n%s", err, printed)
	}
	return output
}

// sharedClock is the benchmark's side of package clock. It runs at the machine's speed, and can also jump ahead.
type sharedClock struct {
	// env makes a process follow the clock.
	env   string
	ahead atomic.Int64

	mu        sync.Mutex // guards the rest
	followers []*bufio.ReadWriter
	// stops are the times at which a follower may have something to do, in Unix milliseconds.
	stops []int64
}

func startClock(h *harness) *sharedClock {
	listener, err := loopback.Listen(0)
	h.check(err)
	c := &sharedClock{env: clock.AddressVariable + "=" + listener.Addr().String()}
	var accepting sync.WaitGroup
	h.Cleanup(func() {
		listener.Close()
		accepting.Wait()
	})
	accepting.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			defer conn.Close()
			c.add(conn)
		}
	})
	return c
}

func (c *sharedClock) add(conn net.Conn) {
	c.mu.Lock()
	c.followers = append(c.followers, bufio.NewReadWriter(bufio.NewReader(conn), bufio.NewWriter(conn)))
	c.mu.Unlock()
	c.advance(0)
}

func (c *sharedClock) now() time.Time { return time.Now().Add(time.Duration(c.ahead.Load())) }

// advance moves the clock on, and returns once each follower has fired the timers that are due.
func (c *sharedClock) advance(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	ahead := time.Duration(c.ahead.Add(int64(max(d, 0))))
	c.followers = slices.DeleteFunc(c.followers, func(follower *bufio.ReadWriter) (hasEnded bool) {
		fmt.Fprintln(follower, ahead.Milliseconds())
		_ = follower.Flush() // The read fails too.
		var stops []int64
		line, _ := follower.ReadBytes('\n')
		err := json.Unmarshal(line, &stops)
		c.stops = append(c.stops, stops...)
		return err != nil
	})
}

// advanceToward moves the clock to its next stop, or to limit if that comes first.
func (c *sharedClock) advanceToward(limit time.Time) {
	c.advance(0)
	c.mu.Lock()
	now := c.now().UnixMilli()
	c.stops = slices.DeleteFunc(c.stops, func(stop int64) bool { return stop <= now })
	next := slices.Min(append(c.stops, limit.UnixMilli()))
	c.mu.Unlock()
	c.advance(time.Duration(next-now+1) * time.Millisecond)
}
