package main

func Example() {
	main()
	// Output:
	// "tick 1"
	// "tick 2"
	// "tick 3"
	// ended: canceled
}
