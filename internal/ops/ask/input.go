package ask

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/fileio"
)

const (
	// pipeNotice is how long a pipe may stay open before we say that we are waiting for it.
	pipeNotice = 3 * time.Second
	pdfType    = "application/pdf"
	// fewBadBytes are replaced in a text of any length. Past that, text is refused if they are over a fifth of it.
	fewBadBytes = 4
)

var (
	errTooLarge = fmt.Errorf("a question may have %d MiB at most", agentstream.MaxBodyBytes>>20)
	errNotText  = errors.New("it is not UTF-8 text, a PNG, JPEG, GIF or WebP image, or a PDF; iconv converts text in other encodings")
)

// readFiles returns a block for each file. Text becomes a document that has the file's name as its title.
func readFiles(ctx context.Context, paths []string, notes io.Writer) (blocks agentstream.Content, _ error) {
	room := agentstream.MaxBodyBytes
	for _, path := range paths {
		// A file may be a pipe, as in --file <(git diff).
		block, err := fileio.ReadInterruptibly(ctx, func() (agentstream.Block, error) {
			file, err := os.Open(path)
			if err != nil {
				return agentstream.Block{}, err
			}
			defer file.Close()
			return readBlock(file, room, "--file "+path, notes)
		})
		if err == nil && block.Type == agentstream.BlockText {
			if strings.TrimSpace(block.Text) == "" {
				err = errors.New("it is empty")
			}
			block = agentstream.Block{Type: agentstream.BlockDocument, Source: &agentstream.Source{Type: "text", MediaType: "text/plain", Data: block.Text}}
		}
		if onFile, ok := errors.AsType[*fs.PathError](err); ok {
			err = onFile.Err // The path is named below.
		}
		if err != nil {
			return nil, fmt.Errorf("--file %s: %w", path, err)
		}
		if block.Type == agentstream.BlockDocument {
			block.Title = filepath.Base(path)
		}
		blocks, room = append(blocks, block), max(0, room-len(block.Source.Data))
	}
	return blocks, nil
}

func readPipe(ctx context.Context, in io.Reader, notes io.Writer) (agentstream.Block, error) {
	notice := time.AfterFunc(pipeNotice, func() { fmt.Fprintln(notes, "subgate: waiting for standard input to end (-n leaves it alone)") })
	defer notice.Stop()
	block, err := fileio.ReadInterruptibly(ctx, func() (agentstream.Block, error) {
		return readBlock(in, agentstream.MaxBodyBytes, "standard input", notes)
	})
	if errors.Is(err, syscall.EBADF) { // nohup replaces a terminal with a file that can't be read.
		return agentstream.TextBlock(""), nil
	} else if err != nil {
		return block, fmt.Errorf("standard input: %w", err)
	}
	return block, nil
}

// readBlock returns the text, image or PDF that r holds, in at most limit bytes. A warning calls r by name.
func readBlock(r io.Reader, limit int, name string, notes io.Writer) (agentstream.Block, error) {
	data, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if err != nil {
		return agentstream.Block{}, err
	}
	if len(data) > limit {
		return agentstream.Block{}, errTooLarge
	}
	mediaType := http.DetectContentType(data)
	if isImage := slices.Contains(agentstream.ImageTypes(), mediaType); isImage || mediaType == pdfType {
		block := agentstream.Block{Type: agentstream.BlockDocument}
		if isImage {
			block.Type = agentstream.BlockImage
		}
		block.Source = &agentstream.Source{Type: "base64", MediaType: mediaType, Data: base64.StdEncoding.EncodeToString(data)}
		return block, nil
	}
	text, err := fileio.DecodeText(data)
	if err != nil || startsAsBinary(text) {
		return agentstream.Block{}, errNotText
	}
	text, replaced := replaceBadBytes(text)
	if replaced > max(fewBadBytes, len(data)/5) {
		return agentstream.Block{}, errNotText
	}
	if replaced > 0 {
		fmt.Fprintf(notes, "[warning: %s: %d of its bytes are not UTF-8 text, and were replaced with %c; iconv converts other encodings]\n",
			printable(name), replaced, utf8.RuneError)
	}
	return agentstream.TextBlock(text), nil
}

// startsAsBinary reports whether there is a NUL near the start. Later ones may be the holes that a crash leaves in a log.
func startsAsBinary(text string) bool {
	const sniffed = 512
	return strings.Contains(text[:min(len(text), sniffed)], "\x00")
}

// replaceBadBytes puts U+FFFD in place of each NUL, and of each byte that is not part of a UTF-8 character.
func replaceBadBytes(text string) (_ string, replaced int) {
	genuine := strings.Count(text, string(utf8.RuneError))
	text = strings.Map(func(r rune) rune {
		if r == 0 || r == utf8.RuneError {
			replaced++
			return utf8.RuneError
		}
		return r
	}, text)
	return text, replaced - genuine
}
