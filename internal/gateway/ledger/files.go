package ledger

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/subgate/subgate/internal/fileio"
)

const (
	// Folder is the name of the ledger's folder within a gateway's state folder.
	Folder = "ledger"

	fileSuffix = ".tsv"
	// maxLine is far above the length of the longest record, whose labels are bounded.
	maxLine = 64 << 10
)

func dayOf(t time.Time) string { return t.Format(time.DateOnly) }

func dayPath(dir, day string) string { return filepath.Join(dir, day+fileSuffix) }

// listDays returns the days that have a file, in order. A missing folder has none.
func listDays(dir string) (days []string, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
		return nil, err
	}
	for _, entry := range entries {
		day, hasSuffix := strings.CutSuffix(entry.Name(), fileSuffix)
		if _, err := time.Parse(time.DateOnly, day); hasSuffix && err == nil && entry.Type().IsRegular() {
			days = append(days, day)
		}
	}
	return days, nil
}

// readDays passes to use every record in the files that can hold one from the given period, and counts
// the damaged lines. A zero until is no bound.
func readDays(ctx context.Context, dir string, since, until time.Time, use func(*usageRecord)) (damaged int64, err error) {
	// The margin, in days, covers any time zone in which a file may have been written.
	const margin = 2
	days, err := listDays(dir)
	if err != nil {
		return 0, err
	}
	lines := bufio.NewReaderSize(nil, maxLine)
	for _, day := range days {
		if day < dayOf(since.AddDate(0, 0, -margin)) || !until.IsZero() && day > dayOf(until.AddDate(0, 0, margin)) {
			continue
		}
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		count, err := readFile(dayPath(dir, day), lines, use)
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // A file may be pruned meanwhile.
			return 0, err
		}
		damaged += count
	}
	return damaged, nil
}

func readFile(path string, lines *bufio.Reader, use func(*usageRecord)) (damaged int64, err error) {
	// Root reads the folders of stopped agents, who could replace a file with a link or a pipe.
	file, info, err := fileio.OpenRegular(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	lines.Reset(io.LimitReader(file, info.Size()))
	_, damaged, err = scan(lines, use)
	return damaged, err
}

// scan passes each record to use. It returns the length of the complete lines, and how many of them are damaged.
func scan(lines *bufio.Reader, use func(*usageRecord)) (whole, damaged int64, err error) {
	var r usageRecord
	for long := int64(0); ; {
		line, err := lines.ReadSlice('\n')
		switch {
		case errors.Is(err, bufio.ErrBufferFull):
			long += int64(len(line))
			continue
		case errors.Is(err, io.EOF):
			return whole, damaged, nil
		case err != nil:
			return whole, damaged, err
		}
		whole += long + int64(len(line))
		if line = bytes.TrimRight(line, "\r\n"); long == 0 && r.parse(line) {
			use(&r)
		} else if len(line) > 0 {
			damaged++
		}
		long = 0
	}
}
