package host

// TestedVersion is the version of DSH that subgate's tests run.
const TestedVersion = "0.1.0-rc.8"

// DescribeVersion names a version of DSH, which may be unknown, and says whether it was tested.
func DescribeVersion(version string) string {
	switch version {
	case TestedVersion:
		return version + " (tested)"
	case "":
		version = "unknown"
	}
	return version + " (not tested: subgate's tests run " + TestedVersion + ")"
}
