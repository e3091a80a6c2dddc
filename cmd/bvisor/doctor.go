package main

import (
	"fmt"
	"io"
	"slices"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/bvisor/bvisor"
)

func init() {
	addCommand(func() *cobra.Command {
		cmd := &cobra.Command{
			Use:   "doctor",
			Short: "Report what this machine gives a sandbox, and how to get the rest",
			Args:  noArguments,
		}
		asJSON := cmd.Flags().Bool("json", false, "print the report as JSON")
		storeDir := cmd.Flags().String("store-dir", "", "try `DIR` as the place for the sandbox's writes")
		cmd.RunE = func(cmd *cobra.Command, _ []string) error {
			features, err := bvisor.Doctor(cmd.Context(), *storeDir)
			switch {
			case err != nil:
			case *asJSON:
				err = printJSON(cmd.OutOrStdout(), features)
			default:
				err = printFeatures(cmd.OutOrStdout(), features)
			}
			if err == nil && slices.ContainsFunc(features, func(f bvisor.Feature) bool { return f.Required && !f.Present }) {
				return &failure{status: 1}
			}
			return err
		}
		return cmd
	})
}

func printFeatures(w io.Writer, features []bvisor.Feature) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, f := range features {
		if f.Present {
			fmt.Fprintf(table, "%s\tyes\t%s\n", f.Name, oneLine(f.Detail))
		} else {
			fmt.Fprintf(table, "%s\tno\t%s\n\t\tcost: %s\n\t\tremedy: %s\n", f.Name, oneLine(f.Detail), f.Cost, f.Remedy)
		}
	}
	return table.Flush()
}
