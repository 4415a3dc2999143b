// Goroutines whose stacks grow, and that the runtime preempts with signals for each collection.
package main

import (
	"fmt"
	"runtime"
)

func fibonacci(n int) int {
	if n < 2 {
		return n
	}
	return fibonacci(n-1) + fibonacci(n-2)
}

func main() {
	results := make(chan int)
	for i := 0; i < 16; i++ {
		go func(n int) {
			sum := 0
			for j := 0; j < 20_000_000; j++ {
				sum += j % n
			}
			results <- sum + fibonacci(n)
		}(12 + i)
	}
	total := 0
	for i := 0; i < 16; i++ {
		runtime.GC()
		total += <-results
	}
	fmt.Println(total)
}
