package dsh

import "github.com/subgate/subgate/internal/dsh/host"

// startTools registers the methods behind the DSH tools that the bridge process implements.
func startTools(*host.Host) {}
