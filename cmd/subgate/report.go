package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/ops/instance"
	"github.com/subgate/subgate/internal/ops/report"
	"github.com/subgate/subgate/internal/ops/usage"
)

func reportCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "report [AGENT...]",
		Short:   "Show what happened while you were away",
		Long:    "Show the plan's week, the bill, and the work that was done, waits or failed. As root it covers every agent. It calls no model.",
		Example: "  sudo subgate report\n  sudo subgate report --since 7d --html week.html",
	}
	sinceText := command.Flags().String("since", "24h", "the start: a `time` such as 24h or 7d, today, yesterday, or a date")
	asJSON := command.Flags().Bool("json", false, "print JSON")
	pagePath := command.Flags().String("html", "", "also write a page, with a chart and a timeline, to this `file`; - prints only the page")
	command.RunE = func(cmd *cobra.Command, names []string) error {
		now := time.Now()
		since, err := usage.ParseSince(*sinceText, now)
		if err == nil && !since.Before(now) {
			err = fmt.Errorf("must be in the past, not %.40q", *sinceText)
		}
		if err != nil {
			return fmt.Errorf("--since %w", err)
		}
		own, err := settings.Load(os.Environ())
		if err != nil {
			return err
		}
		agents, err := usage.Select(cmd.Context(), instance.Machine{}, own, names)
		if err != nil {
			return err
		}
		r := report.Gather(cmd.Context(), agents, report.Query{Since: since, Now: now})
		switch {
		case cmd.Context().Err() != nil:
			return cmd.Context().Err()
		case *pagePath == "-":
			return r.WriteHTML(cmd.OutOrStdout())
		case *pagePath != "":
			if err := writePage(r, *pagePath); err != nil {
				return fmt.Errorf("--html: %w", err)
			}
		}
		if *asJSON {
			return printJSON(cmd, r)
		}
		_, err = io.WriteString(cmd.OutOrStdout(), r.Text())
		return err
	}
	return command
}

// writePage makes a new file readable only by the person who asked, also under sudo, since it has every agent's titles.
func writePage(r *report.Report, path string) error {
	if existing, err := os.Lstat(path); err == nil && !existing.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file; --html - prints the page", path)
	}
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithPermissions(0o600), renameio.WithExistingPermissions())
	if err != nil {
		return err
	}
	defer file.Cleanup() //nolint:errcheck // It does nothing once the file is in place.
	if uid, err := strconv.Atoi(os.Getenv("SUDO_UID")); err == nil && os.Geteuid() == 0 {
		if err := file.Chown(uid, -1); err != nil {
			return err
		}
	}
	if err := r.WriteHTML(file); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}
