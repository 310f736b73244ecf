package dsh

import "github.com/subgate/subgate/internal/dsh/tools"

var startTools = tools.Start
