package host

const (
	// TestedVersion is the version of DSH that subgate's tests run whole.
	TestedVersion = "0.1.0-rc.8"
	// TestedCoreVersion is the version whose core packages the tests run, with stand-ins for its other packages.
	TestedCoreVersion = "0.2.0-rc.2"
)

// DescribeVersion names a version of DSH, which may be unknown, and says whether it was tested.
func DescribeVersion(version string) string {
	switch version {
	case TestedVersion:
		return version + " (tested)"
	case TestedCoreVersion:
		return version + " (partly tested: subgate's tests run its core packages, with stand-ins for the others)"
	case "":
		version = "unknown"
	}
	return version + " (not tested: subgate's tests run " + TestedVersion + ")"
}
