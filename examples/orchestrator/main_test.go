package main

func Example() {
	main()
	// Output:
	// patch 1 fails
	// patch 2 fails
	// patch 3 passes: modified "add.sh"
	// on the host: add() { echo $(($1 + $2)); }
}
