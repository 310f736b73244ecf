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
	"time"
	"unicode/utf8"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/fileio"
)

const (
	// pipeNotice is how long a pipe may stay open before we say that we are waiting for it.
	pipeNotice = 3 * time.Second
	pdfType    = "application/pdf"
)

var errTooLarge = fmt.Errorf("a question may have %d MiB at most", agentstream.MaxBodyBytes>>20)

// readFiles returns a block for each file. Text becomes a document that bears the file's name.
func readFiles(ctx context.Context, paths []string) (blocks agentstream.Content, _ error) {
	room := agentstream.MaxBodyBytes
	for _, path := range paths {
		// A file may be a pipe, as in --file <(git diff).
		block, err := fileio.ReadInterruptibly(ctx, func() (agentstream.Block, error) {
			file, err := os.Open(path)
			if err != nil {
				return agentstream.Block{}, err
			}
			defer file.Close()
			return readBlock(file, room)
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
	block, err := fileio.ReadInterruptibly(ctx, func() (agentstream.Block, error) { return readBlock(in, agentstream.MaxBodyBytes) })
	if err != nil {
		return block, fmt.Errorf("standard input: %w", err)
	}
	return block, nil
}

// readBlock returns the text, image or PDF that r holds, in at most limit bytes.
func readBlock(r io.Reader, limit int) (agentstream.Block, error) {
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
	if err != nil || !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		return agentstream.Block{}, errors.New("it is not UTF-8 text, a PNG, JPEG, GIF or WebP image, or a PDF; iconv converts text in other encodings")
	}
	return agentstream.TextBlock(text), nil
}
